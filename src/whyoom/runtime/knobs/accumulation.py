"""Follows one optimizer step of a job, to see whether its batches add up to one large batch.

The job is run with a prime number of rows in a batch, and another prime of batches in a step. Rows must stay apart
until they are summed. From there the loss must be linear in that sum, and be divided once by each prime. Between the
batches nothing may touch the gradients, the weights or the learning rate.
"""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from whyoom.remedies._nested import leaves
from whyoom.remedies._rows import Call, Rows
from whyoom.remedies._state import State, draws, reaches_outside

_MEAN, _SUM = 1, 2  # a loss's `reduction`
_COPIES = re.compile(
    r"_to_copy|clone|detach|alias|lift_fresh|neg|view|_unsafe_view|(un)?squeeze|expand|t|select|mean|sum"
)
_TAKES_ROWS = re.compile(r"(unsafe_)?split.*|slice")
_IGNORES_VALUES = re.compile(r"new_.*|.*_like")


class _Total(NamedTuple):
    """A sum over rows, times these powers of the two primes. A mean has the first at -1."""

    rows: int
    passes: int = 0
    batches: int = 1  # that it sums over


_Kind = _Total | str | None  # a text says why it is not linear in the rows; None is a row's own, or no row's
_RIGHT = _Total(-1, -1)


class Follower(TorchDispatchMode):
    """Is told of each backward pass and module call, each batch that is loaded, and the optimizer's step."""

    def __init__(self, rows: int, passes: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._primes, self._rows = (rows, passes), Rows(rows)
        self._kinds: Any = WeakIdKeyDictionary()
        self._written: Any = WeakIdKeyDictionary()  # kinds by storage, which `.data` shares without being a view
        self._fresh = WeakIdKeyDictionary()  # made since the last backward pass
        self._gradients: list[tuple[Tensor, Tensor]] = []  # of some weights, as that pass left them
        self._drawn: list[Any] = []
        self._rates: list[float] = []
        self._is_paused = self._is_inside = self._has_rows = self._drops_last = False
        self.passes, self.wanted = 0, passes
        self.objection: str | None = None
        self.samples: int | None = None
        self.weighs_parts = self.draws = False

    @contextlib.contextmanager
    def loading(self, samples: int, drops_last: bool, has_workers: bool) -> Iterator[None]:
        """A data set draws for each sample, which is the same in distribution whatever the batch."""
        self._check_draws()
        self.samples, self._drops_last, before = samples, drops_last, draws()
        with self._paused():
            yield
        self.draws |= has_workers or before != draws()
        self._drawn = self._drawn and draws()

    @contextlib.contextmanager
    def backward(self, losses: Sequence[Tensor], weights: Sequence[Tensor], rates: list[float]) -> Iterator[None]:
        """`rates` are the learning rates, and the counts of their schedulers."""
        self._check_draws()
        for loss in losses:
            self._object(_objection_to(self._kinds.get(loss)))
        if any(weight.grad is not gradient for weight, gradient in self._gradients):
            self._object("the gradients are cleared after each batch")
        if self.passes and rates != self._rates:
            self._object("the learning rate's schedule moves with each batch")
        with self._paused():
            yield
        self.passes, self._rates, self._drawn = self.passes + 1, rates, draws()
        self._gradients = [(weight, weight.grad) for weight in weights if weight.grad is not None]
        self._fresh.clear()

    @contextlib.contextmanager
    def calling(self, module: nn.Module) -> Iterator[None]:
        """The first batch may fill caches, so the second is the one that is looked at."""
        if self.passes != 1 or self._is_inside or self._is_paused:
            yield
            return
        state, self._is_inside = State(module, tensors=False), True
        try:
            yield
        finally:
            self._is_inside = False
        with self._paused():
            if state.has_drawn() or state.has_changed() or reaches_outside(module):
                self._object(f"{type(module).__name__} changes its state, or draws a number, with each batch")

    @property
    def accumulates(self) -> bool:
        """At the optimizer's step: whether the two settings are what their names say."""
        return self._has_rows and self.passes == self.wanted

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        was, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was

    def _object(self, why: str | None) -> None:
        self.objection = self.objection or why

    def _check_draws(self) -> None:
        if self._drawn and self._drawn != draws():
            self._object("each batch draws from Python's or NumPy's generator")

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if not self._is_paused and self.passes < self.wanted:
            call = Call.of(op, args, kwargs, result)
            changed = [each.name for each in op._schema.arguments if each.alias_info and each.alias_info.is_write]
            self._note(call, _tensors([call.named[name] for name in changed]), op.is_view)
        return result

    def _note(self, call: Call, written: list[Tensor], is_view: bool) -> None:
        if any(each.is_nested for each in (*call.outputs, *_tensors(call.named))):
            return self._object("it has nested tensors")
        kind = self._kind(call)
        for tensor in written:
            base = tensor if tensor._base is None else tensor._base
            lasts = self.passes and base not in self._fresh and not self._rows.are_in(tensor)
            if lasts and (kind is None or self._is_inside):  # the loop may sum its losses, but not a module
                is_a_counter = kind is None and tensor.numel() == 1  # which matters only if the loss reads it
                kind = f"`{call.name.strip('_')}` changes state or gradients with each batch"
                self._object(None if is_a_counter else kind)
            if kind:
                self._kinds[base] = self._written[_storage(tensor)] = kind
        is_new = not written and (not is_view or "fresh" in call.name or _key(call.named.get("self")) in self._fresh)
        for place, tensor in enumerate(call.outputs):
            # A loss's second result is the count that it divided by.
            self._kinds[tensor] = kind if not place or isinstance(kind, str) else None
            if is_new:
                self._fresh[tensor] = True
        return None

    def _kind(self, call: Call) -> _Kind:
        inputs = [] if _IGNORES_VALUES.fullmatch(call.name) else _tensors(call.named)
        for each in inputs:
            self._kinds[each] = self._kinds.get(each) or self._written.get(_storage(each))
        kinds = [self._kinds[each] for each in inputs]
        name, has_rows = f"`{call.name.strip('_')}`", any(map(self._rows.are_in, inputs))
        self._has_rows |= has_rows
        if why := next((each for each in kinds if isinstance(each, str)), None):
            return why
        if not call.outputs:
            return None
        gives_rows = self._rows.are_in(call.outputs[0])
        if call.is_random and (gives_rows or self.passes):
            self.draws = True
            if not gives_rows:
                self._object("each batch draws a number that all its rows share")
        if any(kinds):
            return f"{name} makes the rows depend on each other" if has_rows else self._of_totals(call, inputs)
        if not has_rows:
            if gives_rows and inputs and _TAKES_ROWS.fullmatch(call.name):
                self.samples = max(self.samples or 0, len(inputs[0]))
            return None if self._rows.stay_apart(call) or inputs else f"{name} numbers the rows"
        if total := self._reduced(call, inputs[0]):
            return total
        is_taken = _TAKES_ROWS.fullmatch(call.name) and gives_rows and not inputs[0].requires_grad
        is_apart = self._rows.stay_apart(call) or (is_taken and len(inputs[0]) % math.prod(self._primes) == 0)
        is_apart = is_apart or call.named.get("reduction") == 0
        return None if is_apart else f"{name} makes the rows depend on each other"

    def _reduced(self, call: Call, first: Tensor) -> _Kind:
        """If the operator sums over the rows."""
        if self._rows.are_in(call.outputs[0]):
            return None
        if call.name in ("sum", "mean"):
            return _Total(-(call.name == "mean"))
        if (reduction := call.named.get("reduction")) not in (_MEAN, _SUM):
            return None
        is_weighted = "nll" in call.name and (
            call.named["weight"] is not None or call.named["target"].numel() > self._primes[0]
        )
        if reduction == _MEAN and (is_weighted or call.named.get("ignore_index", -100) != -100):
            return "the loss is a mean over the targets that count, and batches can differ in how many do"
        return _Total(-(reduction == _MEAN))

    def _of_totals(self, call: Call, inputs: list[Tensor]) -> _Kind:
        totals: list[_Total] = [total for each in inputs if (total := self._kinds.get(each))]
        first, other = totals[0], call.named.get("other")
        if _COPIES.fullmatch(call.name):
            return first
        if call.name in ("add", "sub", "rsub", "stack", "cat"):
            # A penalty on the weights is added to each batch's loss whole, as a mean is.
            totals += [_Total(-1) for each in inputs if each.requires_grad and not self._kinds.get(each)]
            if len({total[:2] for total in totals}) > 1:
                return "the loss's terms are not all means"
            counts = not any(each.is_floating_point() for each in inputs)
            return first._replace(batches=sum(total.batches for total in totals) if counts else first.batches)
        if (
            call.name in ("mul", "div")
            and len(totals) == 1
            and (call.name == "mul" or not self._kinds.get(_key(other)))
        ):
            factor = next((each for each in (other, call.named["self"]) if not self._kinds.get(_key(each))), 1)
            rows, passes = (_power(factor, prime) * (1 if call.name == "mul" else -1) for prime in self._primes)
            return first._replace(rows=first.rows + rows, passes=first.passes + passes)
        if call.name == "div" and totals[1:] == [_Total(0, 0, self.wanted)]:  # by a count over the whole step
            self.weighs_parts = not self._drops_last
            return _Total(first.rows - 1, first.passes - 1)
        return f"the loss is not a mean over the rows, because of `{call.name.strip('_')}`"


_NO_TENSOR = torch.empty(0, device="meta")


def _key(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else _NO_TENSOR


def _storage(tensor: Tensor) -> object:
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for _, leaf in leaves(tree) if isinstance(leaf, Tensor)]


def _objection_to(loss: _Kind) -> str | None:
    if not isinstance(loss, _Total):
        return loss or "the loss could not be followed from the rows"
    if loss.rows != _RIGHT.rows:
        return "the loss is a sum over the rows, and not their mean"
    return None if loss.passes == _RIGHT.passes else "the loss is not divided by the number of batches"


def _power(factor: Any, prime: int) -> int:
    """Of the prime in a number such as 7, 14 or 1 / 7."""
    if isinstance(factor, Tensor):
        factor = factor.item() if factor.is_cpu and not factor.dim() and not factor.requires_grad else 1
    for power in (2, -2, 1, -1) if factor else ():
        rest = abs(factor) ** math.copysign(1, power) / prime ** abs(power)
        if 0.5 < rest < 1e6 and math.isclose(rest, round(rest), abs_tol=1e-5, rel_tol=0):
            return power
    return 0
