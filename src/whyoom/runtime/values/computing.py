"""Decides whether an operator's values are worth computing on the host, and computes them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from whyoom.runtime import values
from whyoom.runtime.observe.activity import activity
from whyoom.runtime.process.torch_compat import operators as ops
from whyoom.runtime.process.torch_compat.operators import Op, name_of
from whyoom.runtime.values import (
    GUESSED,
    REAL,
    UNCOMPUTED,
    UNDECIDED,
    Memory,
    arguments,
    forget,
    host_kernels,
    outcomes,
    stand_ins,
)

# In elements of the largest operand, scaled by the operator's cost. A model's first large product is what ends the
# real values, so the limit on elements is paid mostly by data on its way in.
REAL_FLOATS = 1 << 21
GUESSED_FLOATS = 1 << 14
REAL_INTEGERS = 1 << 24
GUESSED_INTEGERS = 1 << 20
REAL_WORK = 1 << 22  # multiply-adds

_CONSTANT = re.compile(r"(new_)?(empty|zeros|ones|full)(_like|_strided|_permuted)?|scalar_tensor")
_SHAPE_ONLY = re.compile(r"new_.*|.*_like")
_OVERWRITES = re.compile(r"(copy|fill|zero|normal|uniform|random|bernoulli|exponential|cauchy|log_normal|geometric)_")
_MOVES = {"clone", "_to_copy", "repeat", "flip", "roll"}
_LOOKS_UP = {"index", "index_select", "gather", "embedding", "take", "_index_put_impl_", "index_put_", "scatter_"}
_SLOW = re.compile(
    r"sort|topk|kthvalue|median|mode|randperm|multinomial|searchsorted|isin|.*pool.*|.*sample.*|.*linalg.*"
)
_KEEPS_STAND_INS = re.compile(r"(relu|leaky_relu|elu|gelu|silu|mish|tanh)_?")  # small and positive stays so


@dataclass
class Decision:
    """What holds for every call of an operator with the same shapes."""

    has_one_output: bool
    on_device: list[bool]
    read: list[int]
    written: list[int]
    must_be_kept: list[int]  # large tables, cheap to look up in only if their values are at hand
    if_real: bool
    if_guessed: bool
    discrete: bool  # some result is an integer or a mask
    is_mask: bool
    compares_floats: bool
    combines_masks: bool
    rule: outcomes.Rule | None  # describes the results where they are not computed


class Computer:
    """Gives values to the results of one operator."""

    def __init__(self, op: Op) -> None:
        self._op = op
        own = host_kernels.KERNELS.get(name_of(op))
        self._on_host = arguments.with_defaults(op, own) if own else ops.rewrapping(op, op._op)
        self._name = name = op._schema.name.partition("::")[2]
        self.is_factory = bool(_CONSTANT.fullmatch(name) or _SHAPE_ONLY.fullmatch(name))
        self.is_constant = bool(_CONSTANT.fullmatch(name)) and not any(a.is_out for a in op._schema.arguments)
        self.moves = name in _MOVES
        self._chooses = name in outcomes.CHOOSING
        self._needs_values = name in ("any", "all") or bool(_KEEPS_STAND_INS.fullmatch(name))
        self._takes_device = any(argument.name == "device" for argument in op._schema.arguments)

    def fill(
        self, decision: Decision, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor], result: Any
    ) -> bool:
        """False if inputs with the same shapes and states would leave nothing to do."""
        outputs, is_wanted = [result] if decision.has_one_output else new_outputs(result, inputs), False
        if decision.if_real or self.moves or decision.combines_masks:
            memories = [
                values.memory_of(t) if there else None for t, there in zip(inputs, decision.on_device, strict=True)
            ]
            state = REAL
            for position in decision.read:
                memory = memories[position]
                found = values.host_state(inputs[position]) if memory is None else memory.state
                if found > state:
                    state = found
            if self.moves and state == UNCOMPUTED:
                typical = outcomes.described(inputs[0])
                # A spread goes by the places of its elements, which a move changes.
                if stand_ins.is_unknown(typical) or not (isinstance(typical, stand_ins.Spread) and decision.if_guessed):
                    forget(values.memory_of(result), typical)
                    return typical is not None
            if state == UNCOMPUTED and decision.combines_masks:
                self._combine_unknown_masks(args, kwargs, result)
                return True
            can_compute = (is_wanted := self._is_wanted(decision, state)) and _fits(decision, inputs, memories, outputs)
            if can_compute and self._compute(decision, state, args, kwargs, inputs, memories, result):
                return True
        self._leave_uncomputed(decision, args, kwargs, inputs, outputs)
        return is_wanted or decision.rule is not None or bool(decision.written)

    def _leave_uncomputed(
        self, decision: Decision, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor], made: list[Tensor]
    ) -> None:
        results = made + [inputs[at] for at in decision.written if decision.on_device[at]]
        known = decision.rule(arguments.by_name(self._op, args, kwargs), results) if decision.rule and results else ()
        for at, tensor in enumerate(results):
            memory = values.memory_of(tensor)
            forget(memory, known[at] if at < len(known) and values.covers(tensor, memory) else None)

    def fill_constant(self, args: Sequence[Any], result: Tensor) -> None:
        name = self._name
        value = 0 if "zeros" in name or "empty" in name else 1 if "ones" in name else args[-1]
        values.set_constant(values.memory_of(result), value, result.dtype)

    def _combine_unknown_masks(self, args: Sequence[Any], kwargs: dict[str, Any], result: Tensor) -> None:
        """The result stays unknown, so that a loop which redraws until no value is out of bounds still ends."""

        def typical(mask: Tensor) -> Tensor:
            return torch.tensor(mask.is_cpu or values.memory_of(mask).fill is not False, device="cpu")

        host_args, host_kwargs = arguments.map_tensors(typical, args, kwargs)
        forget(values.memory_of(result), bool(self._on_host(*host_args, **host_kwargs)))

    def decide(
        self, work: int, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor], result: Any
    ) -> Decision:
        """`work` is in multiply-adds, beyond a pass over the inputs and outputs."""
        op, name, outputs = self._op, self._name, new_outputs(result, inputs)
        written = arguments.written_positions(op, args, kwargs)
        has_out = any(argument.is_out for argument in op._schema.arguments)
        unread = written if has_out or overwrites(op) else range(len(inputs)) if self.is_factory else ()
        results = outputs + [inputs[position] for position in written]
        tables = [0] if name in _LOOKS_UP and inputs[0].numel() > GUESSED_FLOATS else []
        sizes = [tensor.numel() for tensor in (*inputs[len(tables) :], *outputs)]
        size = sum(sizes) if name.startswith(("_foreach", "_fused")) else max(sizes, default=0)
        floats = [t for t in (*inputs, *results) if t.is_floating_point() or t.is_complex()]
        if _SLOW.fullmatch(name):
            size *= 8
        elif torch.Tag.nondeterministic_seeded in op.tags:
            size *= 8 if floats else 4
        work *= 16 if any(t.element_size() < 4 for t in floats) else 1  # hosts are slow at 16 bits
        discrete = any(not (t.is_floating_point() or t.is_complex()) for t in results)
        if discrete and floats:  # choosing from floats, which need only be read
            limits = REAL_FLOATS, GUESSED_FLOATS * 4
        else:
            limits = (REAL_FLOATS, GUESSED_FLOATS) if floats else (REAL_INTEGERS, GUESSED_INTEGERS)
        is_mask = bool(results) and all(t.dtype is torch.bool for t in results)
        return Decision(
            has_one_output=len(outputs) == 1 and outputs[0] is result,
            on_device=[tensor.get_device() >= 0 for tensor in inputs],
            read=[position for position in range(len(inputs)) if position not in unread],
            written=written,
            must_be_kept=tables,
            if_real=bool(results) and size <= limits[0] and work <= REAL_WORK,
            # A guessed mean could be a large divergence that ends an update before its backward pass.
            if_guessed=size <= limits[1] and not work and not (name == "mean" and results[0].numel() == 1),
            discrete=discrete,
            is_mask=is_mask,
            compares_floats=is_mask and bool(floats),
            combines_masks=is_mask and torch.Tag.pointwise in op.tags and _only_masks(inputs, results),
            rule=outcomes.RULES.get(name) if discrete or name in outcomes.FOR_FLOATS else None,
        )

    def _is_wanted(self, decision: Decision, state: int) -> bool:
        if state == UNCOMPUTED and self._needs_values:  # and so a check on what nobody computed passes
            return False
        takes_guesses = decision.if_guessed and (decision.discrete or activity.phase not in ("backward", "optimizer"))
        return decision.if_real and (state == REAL or takes_guesses)

    def _compute(
        self,
        decision: Decision,
        state: int,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        inputs: list[Tensor],
        memories: list[Memory | None],
        result: Any,
    ) -> bool:
        written = decision.written
        hosts = iter(
            [
                tensor if memory is None else (values.writable if at in written else values.readable)(tensor, memory)
                for at, (tensor, memory) in enumerate(zip(inputs, memories, strict=True))
            ]
        )
        host_args, host_kwargs = arguments.map_tensors(lambda _: next(hosts), args, kwargs)
        if self._chooses and state != REAL and decision.discrete and not written and host_args[0].is_floating_point():
            host_args[0] = stand_ins.without_ties(host_args[0])
        if self._takes_device:
            host_kwargs["device"] = _CPU
        try:
            computed = self._on_host(*host_args, **host_kwargs)
        except (RuntimeError, IndexError) as error:
            if state == REAL and (isinstance(error, IndexError) or re.search("out of (bounds|range)", str(error))):
                raise  # the script's own mistake, which a GPU would answer with a device-side assert
            return False
        if state != REAL:
            is_open = decision.is_mask and (decision.compares_floats or any(map(_is_undecided, memories)))
            state = UNDECIDED if is_open else GUESSED
        for position in written:
            if (memory := memories[position]) is not None:
                whole = position not in decision.read and values.covers(inputs[position], memory)
                memory.state = state if whole else max(state, min(memory.state, GUESSED))
        _store(result, computed, inputs if written else (), state)
        return True


_CPU = torch.device("cpu")


def _fits(decision: Decision, inputs: list[Tensor], memories: list[Memory | None], outputs: list[Tensor]) -> bool:
    for position in decision.must_be_kept:
        table = memories[position]
        if table is not None and table.host is None and (table.state != REAL or table.size > 8 * REAL_FLOATS):
            return False
    for position in decision.written:
        memory, tensor = memories[position], inputs[position]
        if memory is not None and memory.host is None:
            partly = memory.state == UNCOMPUTED and not values.covers(tensor, memory)
            if (partly and memory.size > 4 * GUESSED_FLOATS) or not values.has_room(memory.size, tensor.dtype):
                return False
    return all(values.has_room(tensor.nbytes, tensor.dtype) for tensor in outputs)


def overwrites(op: Op) -> bool:
    """Whether it replaces its first argument without reading it."""
    return bool(_OVERWRITES.fullmatch(op._schema.name.partition("::")[2]))


def new_outputs(result: Any, inputs: list[Tensor]) -> list[Tensor]:
    if result is None or (inputs and result is inputs[0]):
        return []
    given = set(map(id, inputs))
    return [tensor for tensor in arguments.tensors_in([result]) if id(tensor) not in given and tensor.get_device() >= 0]


def _is_undecided(memory: Memory | None) -> bool:
    return memory is not None and memory.state >= UNDECIDED and stand_ins.is_unknown(memory.fill)


def _only_masks(inputs: list[Tensor], result: Any) -> bool:
    return all(tensor.dtype is torch.bool for tensor in arguments.tensors_in([inputs, result]))


def _store(result: Any, computed: Any, given: Sequence[Tensor], state: int) -> None:
    if isinstance(result, Tensor):
        if result.get_device() >= 0 and not any(result is tensor for tensor in given):
            if isinstance(computed, Tensor):
                values.store(result, values.memory_of(result), computed, state)
            else:
                forget(values.memory_of(result))
    elif isinstance(result, list | tuple):
        for position, item in enumerate(result):
            if computed is None or position < len(computed):
                _store(item, computed and computed[position], given, state)
            elif isinstance(item, Tensor) and item.is_cuda and values.memory_of(item).host is None:
                # Only backward reads it, and must not think it uncomputed.
                values.set_constant(values.memory_of(item), 0, item.dtype, state)
