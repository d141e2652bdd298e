"""Decides which of PyTorch's host fills become patterns: large ones, and the weights of mid-sized layers."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from whyoom.core.units import KIB, MIB, format_size
from whyoom.runtime import values
from whyoom.runtime.host import copies, pages, patterns
from whyoom.runtime.host.patterns import ZEROS, Pattern
from whyoom.runtime.process import patches, session
from whyoom.runtime.process.torch_compat.kernels import Around, Kernel, wrap

WEIGHTS = 512 * KIB
CONSTANTS = 64 * MIB
RANDOM_DATA = 256 * MIB
_DATA_PERIOD = 1 << 22


def install() -> None:
    wrapped: dict[str, Around] = {
        "zero_": _constant,
        "fill_.Scalar": _constant,
        "uniform_": functools.partial(_random, "uniform_"),
        "normal_": functools.partial(_random, "normal_"),
    }
    wrap(wrapped.items(), "CPU")
    patches.wrap(torch.UntypedStorage, "resize_", patterns.resizing)
    patches.wrap(torch.nn.init, "orthogonal_", functools.partial(_initialiser, near=_near_orthogonal))
    patches.wrap(torch.nn.init, "_no_grad_trunc_normal_", functools.partial(_initialiser, near=_near_truncated))


def _constant(real: Kernel) -> Kernel:
    def kernel(keys: Any, tensor: Tensor, *value: Any) -> Any:
        size = tensor.nbytes
        if size >= WEIGHTS:
            copies.overwritten(tensor)
            if size >= CONSTANTS or patterns.of(tensor.untyped_storage()):
                pattern = Pattern("fill_", value, (tensor.dtype,), pages.period(tensor.numel()))
                is_zero = not value or repr(value[0]) in ("0", "0.0", "False")  # and not -0.0
                if _lay(tensor, ZEROS if is_zero else pattern):
                    return tensor
        return real(keys, tensor, *value)

    return kernel


def _random(method: str, real: Kernel) -> Kernel:
    def kernel(keys: Any, tensor: Tensor, *arguments: Any, generator: Any = None) -> Any:
        size = tensor.nbytes
        if size >= WEIGHTS and tensor.is_floating_point():
            is_weight = (
                isinstance(tensor, torch.nn.Parameter)
                or values.host_state(tensor) == values.UNCOMPUTED
                or sys._getframe(1).f_globals is vars(torch.nn.init)
            )
            if (is_weight or size >= RANDOM_DATA) and _lay_random(tensor, method, arguments, generator, is_weight):
                return tensor
        return real(keys, tensor, *arguments, generator=generator)

    return kernel


def _lay_random(tensor: Tensor, method: str, arguments: tuple[Any, ...], generator: Any, is_weight: bool) -> bool:
    if not patterns.is_whole(tensor):
        return False
    draw = int(torch.randint(1 << 31, (), generator=generator, device="cpu"))
    period = pages.period(tensor.numel(), 0 if is_weight else _DATA_PERIOD)
    # Layers share their tiles, and begin at different places in them.
    start, seed = (draw * pages.PAGE % period, 0) if is_weight else (0, draw)
    if not _lay(tensor, Pattern(method, arguments, (tensor.dtype,), period, start, seed)):
        return False
    if is_weight:
        values.mark_host_uncomputed(tensor)
    else:
        session.note(f"To save RAM, random host tensors of {format_size(RANDOM_DATA)} or more repeat a shorter run.")
    return True


def _lay(tensor: Tensor, pattern: Pattern) -> bool:
    if laid := patterns.lay(tensor, pattern):
        copies.follow(tensor)
    return laid


def _initialiser(real: Callable[..., Tensor], near: Callable[..., bool]) -> Callable[..., Tensor]:
    """For those that take many steps. `near` gives values of the same spread instead, or declines."""

    def initialise(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.is_cpu and tensor.layout == torch.strided
        if is_plain and tensor.is_floating_point() and tensor.nbytes >= WEIGHTS and near(tensor, *args, **kwargs):
            return tensor
        return real(tensor, *args, **kwargs)

    return initialise


def _near_orthogonal(tensor: Tensor, gain: float = 1, generator: Any = None) -> bool:
    spread = abs(float(gain)) / math.sqrt(max(len(tensor), tensor.numel() // len(tensor)))
    return tensor.dim() > 1 and _lay_random(tensor, "normal_", (0.0, spread), generator, True)


def _near_truncated(tensor: Tensor, mean: float, std: float, a: float, b: float, generator: Any = None) -> bool:
    reach = std * math.sqrt(3)
    low, high = max(a, mean - reach), min(b, mean + reach)
    return low < high and _lay_random(tensor, "uniform_", (low, high), generator, True)
