"""Runs one call in slices, each recomputed in backward."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from whyoom.core.errors import WhyoomError
from whyoom.remedies import _guards
from whyoom.remedies._guards import refusal
from whyoom.remedies._nested import Path, leaves, replaced
from whyoom.remedies._rows import ROWS_DEPEND, follow
from whyoom.remedies._state import State


@dataclass
class Slicer:
    """Stands round a method of a module. `shared` holds the names, positions and dict keys that are never sliced."""

    size: int
    dim: int = 0
    shared: frozenset[str | int] = frozenset()
    _probed: set[object] = field(default_factory=set)

    def __post_init__(self) -> None:
        if isinstance(self.size, bool) or not hasattr(self.size, "__index__") or self.size < 1:
            raise WhyoomError(f"The size of a slice must be a whole number of at least 1, not {self.size!r}.")
        if not isinstance(self.dim, int):
            raise WhyoomError(f"`dim` must be the number of one dimension, not {self.dim!r}.")

    def __call__(self, module: nn.Module, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        inputs = self.to_slice(module, method, args, kwargs)
        if next(iter(inputs.values())).shape[self.dim] <= self.size:
            return method(*args, **kwargs)
        return self._sliced(module, method, (args, kwargs), inputs)

    # torch.compile would break its graph at every check.
    @torch._disable_dynamo  # type: ignore[attr-defined]
    def _sliced(self, module: nn.Module, method: Callable[..., Any], arguments: Any, inputs: dict[Path, Tensor]) -> Any:
        _guards.check_batch_norm(module)
        first = next(iter(inputs.values()))
        call = _Call(module, method, arguments, inputs, self.dim)
        with _uncached_casts():
            result = call.in_slices(_even_sizes(first.shape[self.dim], int(self.size)))
            kind = (module.training, *inputs)
            if _is_eager() and not first.is_meta and kind not in self._probed:
                call.check_rows_independent(int(self.size))
                self._probed.add(kind)
        return result

    def to_slice(
        self, module: nn.Module, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> dict[Path, Tensor]:
        names = list(inspect.signature(method).parameters) if self.shared else []

        def is_shared(path: Path) -> bool:
            _, argument, *keys = path
            if isinstance(argument, int):
                aliases = [argument, *names[argument : argument + 1]]
            else:
                aliases = [argument, *(place for place, name in enumerate(names) if name == argument)]
            return not self.shared.isdisjoint([*aliases, *(key for key in keys if isinstance(key, str))])

        tensors = {
            path: leaf
            for path, leaf in leaves((args, kwargs))
            if _has_dim(leaf, self.dim) and not (self.shared and is_shared(path))
        }
        if not tensors:
            raise refusal(
                module,
                f"no argument is a tensor with a dimension {self.dim} to slice. Tensors may be inside tuples, lists, "
                "dicts and dataclasses; for other containers, chunk a module further in.",
            )
        if self.dim == 0:  # a single row is broadcast
            length = next((len(tensor) for tensor in tensors.values() if len(tensor) != 1), 1)
        else:  # a state (batch, width) beside actions (batch, actions, width) has a dimension 1 by accident
            length = max(tensors.values(), key=Tensor.dim).shape[self.dim]
        return {path: tensor for path, tensor in tensors.items() if tensor.shape[self.dim] == length}


class _Call:
    """One call that is too long for one slice."""

    def __init__(
        self, module: nn.Module, method: Callable[..., Any], arguments: Any, inputs: dict[Path, Tensor], dim: int
    ) -> None:
        self.module, self.method, self.inputs, self.dim = module, method, inputs, dim
        self.arguments = arguments

    def in_slices(self, sizes: list[int]) -> Any:
        # One split has one gradient of the input's size; taking slices one by one would make one for each.
        slices = zip(*(torch.split(tensor, sizes, self.dim) for tensor in self.inputs.values()), strict=True)
        if not _is_eager():
            return self._joined([self._evaluate(*parts) for parts in slices], sizes)
        watched = [*self.inputs.values(), *self.module.buffers()]
        before = _guards.versions(watched)
        devices: dict[Path, torch.device] = {}
        evaluate: Callable[..., Any] = self._recomputed() if torch.is_grad_enabled() else self._evaluate
        if (
            sizes[0] == 1
            and not torch.is_grad_enabled()
            and watched[0].is_cuda
            and not torch.cuda.is_current_stream_capturing()
        ):
            evaluate = functools.partial(self._parked, devices)
        with self._naming_sliced_arguments():
            results = [evaluate(*next(slices))]
        if _guards.versions(watched) != before:
            raise refusal(
                self.module,
                "it writes to its input or its buffers in place (an in-place first layer, running statistics, spectral "
                "norm), which each slice and its recomputation would repeat. Chunk the layers that do not.",
            )
        whole = self._joined([*results, *(evaluate(*parts) for parts in slices)], sizes)
        return replaced(whole, {path: leaf.to(devices[path]) for path, leaf in leaves(whole) if path in devices})

    def _parked(self, devices: dict[Path, torch.device], *parts: Tensor) -> Any:
        """On the host. Where one row is all that fits, a result would pin a freed block that the next row needs."""
        result = self._evaluate(*parts)
        tensors = {path: leaf for path, leaf in leaves(result) if isinstance(leaf, Tensor)}
        devices.update({path: tensor.device for path, tensor in tensors.items()})
        return replaced(result, {path: tensor.cpu() for path, tensor in tensors.items()})

    def check_rows_independent(self, most: int) -> None:
        """By the values of two rows. Where two may not fit, by following the operators without data."""

        def evaluate(*rows: int) -> list[Tensor]:
            parts = [
                torch.stack([each.select(self.dim, row) for row in rows], self.dim) for each in self.inputs.values()
            ]
            return list(self._outputs(self._evaluate(*parts), len(rows)).values())

        first = next(iter(self.inputs.values()))
        if most > 1:
            with State(self.module, tensors=False).again():
                mixes = _guards.mixes_rows(self.module, evaluate, first.shape[self.dim], self.dim, first.device)
        else:
            mixes = ROWS_DEPEND in (follow(self.module, self.method, self.arguments, self.inputs, self.dim)[0] or "")
        if mixes:
            raise refusal(
                self.module,
                f"the output for one row along dimension {self.dim} depends on the other rows (a mean, a softmax, "
                f"attention or recurrence over them), so slices would change it. Chunk a part that treats rows alone. "
                f"{self._what_was_sliced()}",
            )

    def _evaluate(self, *parts: Tensor) -> Any:
        args, kwargs = replaced(self.arguments, dict(zip(self.inputs, parts, strict=True)))
        return self.method(*args, **kwargs)

    def _recomputed(self) -> Callable[..., Any]:
        """Backward comes later, and must find the module and the arguments as they are now."""
        tensors = {path: leaf for path, leaf in leaves(self.arguments) if isinstance(leaf, Tensor)}
        self.arguments = replaced(self.arguments, dict.fromkeys(self.inputs))  # our own containers
        weights = [weight for weight in self.module.parameters() if not nn.parameter.is_lazy(weight)]
        trained = [weight.requires_grad for weight in weights]
        read = [*weights, *(tensor for path, tensor in tensors.items() if path not in self.inputs)]
        versions = _guards.versions(read)

        def evaluate(states: list[State], *parts: Tensor) -> Any:
            if _guards.versions(read) != versions:
                raise refusal(
                    self.module,
                    "its weights or a shared argument changed in place before backward, so the slices cannot be "
                    "recomputed. Call backward before the optimizer's step.",
                )
            if not states:  # the first pass of this slice
                states.append(State(self.module, tensors=False))
                return self._evaluate(*parts[: len(self.inputs)])
            with states[0].again(), _guards.flags(weights, "requires_grad", trained):
                return self._evaluate(*parts[: len(self.inputs)])

        # The checkpoint learns from its arguments which device's random state and autocast to restore.
        hints = [weight.detach().new_empty(0) for weight in weights[:1]]
        return lambda *parts: checkpoint(functools.partial(evaluate, []), *parts, *hints, use_reentrant=False)

    def _joined(self, results: list[Any], sizes: Sequence[int]) -> Any:
        outputs = [self._outputs(result, rows) for result, rows in zip(results, sizes, strict=True)]
        outlines = [self._outline(result) for result in results]
        if any(outline != outlines[0] for outline in outlines):
            raise refusal(
                self.module, "the slices return things of different shapes or values, which cannot be joined."
            )
        return replaced(
            results[0], {path: torch.cat([each[path] for each in outputs], self.dim) for path in outputs[0]}
        )

    def _outline(self, result: Any) -> list[tuple[Path, Any]]:
        """What must be the same for every slice."""
        return [
            (path, leaf.select(self.dim, 0).shape if isinstance(leaf, Tensor) else leaf)
            for path, leaf in leaves(result)
        ]

    def _outputs(self, result: Any, rows: int) -> dict[Path, Tensor]:
        outputs = {}
        for path, leaf in leaves(result):
            if _has_dim(leaf, self.dim) and leaf.shape[self.dim] == rows:
                outputs[path] = leaf
            elif not isinstance(leaf, str | int | float | None):
                what = (
                    f"a tensor of shape {list(leaf.shape)}" if isinstance(leaf, Tensor) else f"a {type(leaf).__name__}"
                )
                raise refusal(
                    self.module,
                    f"for a slice of {rows} along dimension {self.dim} it returned {what}, which does not follow the "
                    "slice. Chunk the part before the loss, reduction or distribution.",
                )
        return outputs

    @contextlib.contextmanager
    def _naming_sliced_arguments(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if len(self.inputs) == 1 or "out of memory" in str(error):
                raise
            raise refusal(self.module, f"a slice failed ({error}). {self._what_was_sliced()}") from error

    def _what_was_sliced(self) -> str:
        shapes = ", ".join(f"{'.'.join(map(str, path[1:]))}: {list(each.shape)}" for path, each in self.inputs.items())
        return f"The sliced arguments were {shapes}; name any that every slice needs whole in `shared=`."


def _has_dim(leaf: Any, dim: int) -> bool:
    return isinstance(leaf, Tensor) and -leaf.dim() <= dim < leaf.dim()


def _even_sizes(length: int, most: int) -> list[int]:
    """No small last slice: a lone row is what a careless `squeeze()` breaks on."""
    count = -(-length // most)
    size, longer = divmod(length, count)
    return [size + 1] * longer + [size] * (count - longer)


def _is_eager() -> bool:
    """Under `torch.func` transforms, values cannot be read and checkpoints are not supported."""
    return not torch._C._are_functorch_transforms_active()


@contextlib.contextmanager
def _uncached_casts() -> Iterator[None]:
    """Through autocast's one cached copy of a weight, the slices' gradients would be summed in half precision."""
    was = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(was)
