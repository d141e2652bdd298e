"""Finds the modules for which evaluation in slices would give another result."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from whyoom.core.errors import WhyoomError


def refusal(module: nn.Module, reason: str) -> WhyoomError:
    return WhyoomError(f"Cannot chunk {type(module).__name__}: {reason}")


def check_batch_norm(module: nn.Module) -> None:
    for path, layer in module.named_modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and (layer.training or layer.running_mean is None):
            raise refusal(
                module,
                f"`{path or 'it'}` ({type(layer).__name__}) is batch norm in training mode or without running "
                "statistics, so each slice would be normalised by its own mean. Freeze it with .eval(), use GroupNorm "
                "or LayerNorm, or chunk only the layers around it.",
            )


def versions(tensors: Sequence[Tensor]) -> list[int]:
    """Numbers that change when a tensor is written in place."""
    return [0 if nn.parameter.is_lazy(tensor) or tensor.is_inference() else tensor._version for tensor in tensors]


@contextlib.contextmanager
def flags(owners: Sequence[object], name: str, values: Sequence[bool]) -> Iterator[None]:
    """Set a flag such as `training` on each owner for a while."""
    changed = [(owner, value) for owner, value in zip(owners, values, strict=True) if getattr(owner, name) != value]
    for owner, value in changed:
        setattr(owner, name, value)
    try:
        yield
    finally:
        for owner, value in changed:
            setattr(owner, name, not value)


def mixes_rows(
    module: nn.Module, evaluate: Callable[[int, int], list[Tensor]], length: int, dim: int, device: torch.device
) -> bool:
    """Whether the first row's output changes with its neighbour or its place. `evaluate` runs two rows, by index."""
    if hasattr(torch.amp, "is_autocast_available"):
        coarse = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    else:  # before torch 2.4
        coarse = torch.is_autocast_enabled() if device.type == "cuda" else torch.is_autocast_cpu_enabled()

    def first_row(pair: tuple[int, int]) -> list[Tensor]:
        return [output.select(dim, pair.index(0)) for output in evaluate(*pair) if output.is_floating_point()]

    def same(these: list[Tensor], those: list[Tensor]) -> bool:
        return all(_close(this, that, coarse) for this, that in zip(these, those, strict=True))

    layers = list(module.modules())
    devices = [] if device.type == "cpu" else [device]
    with torch.no_grad(), torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
        # Dropout makes any two calls differ, so such a module is judged with it off.
        for modes in ([layer.training for layer in layers], [False] * len(layers)):
            with flags(layers, "training", modes):
                usual, other = (0, length // 2), (length - 1, 0)
                reference = first_row(usual)
                if same(reference, first_row(other)):
                    return False
                if all(same(reference, first_row(usual)) for _ in range(4)):  # few draws can agree by chance
                    return True
    return False


def _close(this: Tensor, that: Tensor, coarse: bool) -> bool:
    if this.shape != that.shape or not this.numel():
        return this.shape == that.shape
    tolerance = 0.05 if coarse or this.element_size() < 4 else 0.002  # TF32 rounds at about 0.001
    this, that = (tensor.nan_to_num(0.0, 0.0, 0.0) for tensor in (this, that))
    return bool(((this - that).abs() <= tolerance * this.abs().max() + 1e-6).all())
