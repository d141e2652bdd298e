"""Gives an operator's results their values, with as little Python as can be for those that get none."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from whyoom.runtime import values
from whyoom.runtime.device import books
from whyoom.runtime.device.books import memory_of
from whyoom.runtime.device.library import CAPTURING, counters
from whyoom.runtime.device.running import running
from whyoom.runtime.observe.activity import activity
from whyoom.runtime.process.torch_compat.operators import Op
from whyoom.runtime.values import REAL, UNCOMPUTED, UNDECIDED, arguments, computing, outcomes
from whyoom.runtime.values.computing import GUESSED_FLOATS, REAL_FLOATS, Computer, Decision

Fill = Callable[[Sequence[Any], dict[str, Any], list[Tensor], Any], object]
_DECISIONS_KEPT = 4096  # for each operator; shapes that never repeat must not fill the host
_WITHOUT_GUESSES = ("backward", "optimizer")
_WORKS = re.compile("convolution|attention|rnn|dist|linalg|fft|cholesky|triangular")  # the other cases of `_work`
_PRODUCT = re.compile(r"(?P<added>_?add|badd)?(b?mm|mv|mm_activation)|_(int|scaled|grouped)_mm")


class Results:
    def __init__(self, op: Op) -> None:
        self._op, self._computer = op, Computer(op)
        self._name = op._schema.name.partition("::")[2]
        self.is_factory = self._computer.is_factory
        self._written = [
            at for at, each in enumerate(op._schema.arguments) if each.alias_info and each.alias_info.is_write
        ]
        self._has_out = any(each.is_out for each in op._schema.arguments)
        is_described = self._computer.moves or self._name in outcomes.FOR_FLOATS - {"sum"}
        self._is_ordinary = not (self.is_factory or is_described or self._has_out or computing.overwrites(op))
        self._may_work = bool(_PRODUCT.fullmatch(self._name.rstrip("_")) or _WORKS.search(self._name))
        self._decisions: dict[tuple[Any, ...], Decision] = {}

    def fill(self, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor], result: Any) -> Fill | None:
        """A new block starts out uncomputed. Gives what will do for inputs with the same shapes and states."""
        if counters[CAPTURING]:  # nothing runs then, and a replay is not seen
            self.forget_written(args, kwargs, inputs)
            return self.fill
        if self._computer.is_constant:
            # Inside another operator, a kernel that we never hear of fills what is left empty.
            if result.is_cuda and not (running.call and "empty" in self._name):
                self._computer.fill_constant(args, result)
            return self.fill
        if self._is_ordinary and inputs and self._is_hopeless(inputs, result):
            return self.fill if self._written and self.forget_written(args, kwargs, inputs) else None
        outputs = computing.new_outputs(result, inputs)
        work = _work(self._name, args, outputs or inputs) if self._may_work else 0
        key = (work, *kwargs, *[(each.numel(), each.dtype, each.is_cuda) for each in (*inputs, *outputs)])
        if (decision := self._decisions.get(key)) is None:
            if len(self._decisions) >= _DECISIONS_KEPT:
                self._decisions.clear()
            decision = self._decisions[key] = self._computer.decide(work, args, kwargs, inputs, result)
        is_foreign = books.any_foreign and any(each.is_cuda and memory_of(each).is_foreign for each in inputs)
        has_changed = self._computer.fill(decision, args, kwargs, inputs, result)
        if not books.any_foreign:
            return functools.partial(self._computer.fill, decision) if has_changed else None
        self._pass_on_foreign(is_foreign and not self.is_factory, [*outputs, *(inputs[at] for at in decision.written)])
        return self.fill

    def forget_written(self, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor]) -> bool:
        """Whether anything was known."""
        if self._has_out or kwargs:
            written = [inputs[at] for at in arguments.written_positions(self._op, args, kwargs)]
        else:
            written = arguments.tensors_in([args[at] for at in self._written if at < len(args)])
        known = [each for each in map(books.locate, written) if each and (each.state, each.fill) != (UNCOMPUTED, None)]
        for memory in known:
            values.forget(memory)
        return bool(known)

    def _is_hopeless(self, inputs: list[Tensor], result: Any) -> bool:
        """A quick form of the computer's own rules, for floats."""
        lead = result if type(result) is Tensor else inputs[0] if self._written else _first(result)
        if not isinstance(lead, Tensor) or not lead.is_floating_point():
            return False
        size = lead.numel()
        if size > REAL_FLOATS:
            return True
        if size > GUESSED_FLOATS * 4 or (activity.phase in _WITHOUT_GUESSES and type(result) is not tuple):
            for tensor in inputs:
                if tensor.is_cuda and memory_of(tensor).state != REAL:
                    return True
        return False

    @staticmethod
    def _pass_on_foreign(is_foreign: bool, results: list[Tensor]) -> None:
        """Integers that come from an extension's are as unknown, and a mask that comes from them selects everything."""
        for tensor in results:
            if tensor.is_cuda and not tensor.is_floating_point():
                memory = memory_of(tensor)
                is_mask = tensor.element_size() == 1
                memory.is_foreign = is_foreign and not is_mask
                if is_foreign and is_mask:
                    memory.state = max(memory.state, UNDECIDED)


class NeverComputed(Results):
    """For operators that take or make tensors other than dense ones."""

    def fill(self, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor], result: Any) -> None:
        if self._written:
            self.forget_written(args, kwargs, inputs)


def _first(result: Any) -> Any:
    return result[0] if isinstance(result, tuple | list) and result else None


def _work(name: str, args: Sequence[Any], results: list[Tensor]) -> int:
    """Multiply-adds beyond a pass over the operands, which decide whether the host computes a result."""
    if product := _PRODUCT.fullmatch(name.rstrip("_")):
        return int(results[0].numel() * args[bool(product["added"])].shape[-1])
    if name.startswith("convolution"):  # hosts are about four times slower at it than at products
        source, weight = args[1:3] if name.endswith("backward") else args[:2]
        largest = max(source.numel(), args[0].numel(), results[0].numel())
        return int(4 * (1 + name.endswith("backward")) * largest * weight.shape[1:].numel())
    if "attention" in name and name.startswith("_scaled_dot"):
        query, key = args[1:3] if name.endswith("backward") else args[:2]
        return int((5 if name.endswith("backward") else 2) * query.numel() * key.shape[-2])
    if name in ("_cudnn_rnn", "_cudnn_rnn_backward"):
        return int(args[0].shape[:-1].numel() * sum(weight.numel() for weight in args[1]))
    if "dist" in name and isinstance(args[0], Tensor) and args[0].dim():
        return int(results[0].numel() * args[0].shape[-1])
    if re.search("linalg_(?!vector_norm|cross)|_fft_|cholesky|triangular_solve", name) and args[0].dim():
        return int(4 * args[0].numel() * (2 if "fft" in name else min(args[0].shape[-2:])))
    return 0
