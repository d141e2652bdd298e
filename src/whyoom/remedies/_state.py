"""All that a module's call reads and may change besides its weights, so that the call can be made again exactly.

That is its buffers and attributes, the containers among its arguments, and the random generators within its reach.
torch's own checkpoint restores only torch's default generators.
"""

import contextlib
import dis
import functools
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

_DEPTH, _ITEMS = 3, 1024  # of the containers and plain objects that are looked into
_SMALL = 1 << 20  # bytes. Frozen weights and whole numbers that take more are not state, and a copy would cost much
_TORCHS_OWN = frozenset(vars(nn.Module())) - {"training"}
_PLAIN = (str, int, float, bool, type(None))


class _Slot(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]


class State:
    """As it is now."""

    def __init__(self, module: nn.Module, arguments: Any = (), *, tensors: bool = True) -> None:
        self._seen: set[int] = set()
        self._tensors: list[Tensor] = []
        self._tables: list[_Slot] = []
        self._generators = [_generator(each) for each in _default_generators()]
        for layer in module.modules():
            self._add_layer(layer)
        own = len(self._tensors)
        self._add(arguments, -1)
        self._addresses = [(each, each.data_ptr()) for each in self._tensors[:own]]
        del self._tensors[own if tensors else 0 :]  # autograd sees to the arguments'
        self._copies = [each.detach().clone() for each in self._tensors]
        self._slots = self._generators + self._tables
        self._values = [slot.read() for slot in self._slots]

    @contextlib.contextmanager
    def again(self) -> Iterator[None]:
        """Go back to it for a while. What is changed meanwhile is thrown away."""
        values, data = [slot.read() for slot in self._slots], [each.data for each in self._tensors]
        self._set(self._values, [each.clone() for each in self._copies])
        try:
            yield
        finally:
            self._set(values, data)

    def restore(self) -> None:
        self._set(self._values, self._copies)

    def has_drawn(self) -> bool:
        return any(slot.read() != value for slot, value in zip(self._generators, self._values, strict=False))

    def has_changed(self) -> bool:
        """Whether an attribute, a container or a tensor's `data` holds something else."""
        if any(each.data_ptr() != address for each, address in self._addresses):
            return True
        then = self._values[len(self._generators) :]
        return not all(_are_same(slot.read(), value) for slot, value in zip(self._tables, then, strict=True))

    def _set(self, values: list[Any], data: list[Tensor]) -> None:
        for slot, value in zip(self._slots, values, strict=True):
            slot.write(value)
        for tensor, each in zip(self._tensors, data, strict=True):
            tensor.data = each

    def _add_layer(self, layer: nn.Module) -> None:
        if _home(layer).startswith("torch.distributed"):  # a sharded module is at another stage in backward
            self._add(layer._buffers, 0)
            return
        self._add(vars(layer), -1, skipped=_TORCHS_OWN - {"_buffers"})
        frozen = (each for each in layer._parameters.values() if each is not None and _may_be_state(each))
        self._add(tuple(each for each in frozen if each.nbytes <= _SMALL), 0)
        for function in _functions(cast(Any, type(layer))):
            for value in _outer_values(function):
                self._add_generator(value)

    def _add(self, value: Any, depth: int, skipped: frozenset[str] = frozenset()) -> None:
        if type(value) in _PLAIN or id(value) in self._seen or self._add_generator(value):
            return
        if isinstance(value, Tensor):
            self._seen.add(id(value))
            self._tensors += [value] * _may_be_state(value)
        elif depth >= _DEPTH or isinstance(value, nn.Module | type | ModuleType | FunctionType):
            return
        elif isinstance(value, dict | list | deque | tuple):
            if len(value) > _ITEMS:
                return
            if not isinstance(value, tuple):
                self._seen.add(id(value))
                self._tables.append(_table(value, skipped))
            for part in (
                [each for key, each in value.items() if key not in skipped] if isinstance(value, dict) else value
            ):
                self._add(part, depth + 1)
        elif hasattr(value, "__dict__") and not _home(value).startswith(("torch.", "logging", "threading")):
            self._add(vars(value), depth + 1)

    def _add_generator(self, value: Any) -> bool:
        if not _is_a_generator(value):
            return False
        if id(value) not in self._seen:
            self._seen.add(id(value))
            self._generators.append(_generator(value))
        return True


def draws() -> list[Any]:
    """Changes when Python or NumPy draws a number."""
    return [_generator(each).read() for each in _default_generators()]


def reaches_outside(module: nn.Module) -> bool:
    """Whether a call may change what `State` does not cover: through a hook, or a variable of an outer scope."""
    layers = list(module.modules())
    hooks = (hook for each in layers[1:] for hook in (*each._forward_hooks.values(), *each._forward_pre_hooks.values()))
    if any(
        not getattr(hook, "__module__", "").startswith(("torch.", "whyoom.", "accelerate.", "transformers."))
        for hook in hooks
    ):
        return True
    functions = {each for layer in layers for each in _functions(cast(Any, type(layer)))}
    return any(_writes_outside(each) for each in functions if "-packages/" not in each.__code__.co_filename)


def _writes_outside(function: FunctionType) -> bool:
    code = function.__code__
    for step in (step for each in _codes(code) for step in dis.get_instructions(each)):
        if step.opname == "STORE_GLOBAL" or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars):
            return True
    changes = not {"append", "extend", "pop", "next", "update"}.isdisjoint(code.co_names)
    return changes and any(isinstance(each, dict | list | deque | Iterator) for each in _outer_values(function))


def _home(value: object) -> str:
    return str(type(value).__module__)


def _may_be_state(tensor: Tensor) -> bool:
    if type(tensor) not in (Tensor, nn.Parameter) or tensor.requires_grad or tensor.layout != torch.strided:
        return False
    is_there = not (tensor.is_inference() or tensor.is_nested) and tensor.untyped_storage().nbytes() > 0
    return is_there and (tensor.is_floating_point() or tensor.nbytes <= _SMALL)


def _table(table: Any, skipped: frozenset[str]) -> _Slot:
    def read() -> list[tuple[Any, Any]]:
        return [
            each for each in (table.items() if isinstance(table, dict) else enumerate(table)) if each[0] not in skipped
        ]

    def write(items: list[tuple[Any, Any]]) -> None:
        if _are_same(now := read(), items):
            return
        if isinstance(table, dict):
            for key in dict(now).keys() - dict(items).keys():
                del table[key]
            table.update(items)
        else:
            table.clear()
            table.extend(value for _, value in items)

    return _Slot(read, write)


def _are_same(these: list[tuple[Any, Any]], those: list[tuple[Any, Any]]) -> bool:
    pairs = ((this, that) for (_, this), (_, that) in zip(these, those, strict=True))
    return len(these) == len(those) and all(
        a is b or (type(a) is type(b) and type(a) in _PLAIN and a == b) for a, b in pairs
    )


def _default_generators() -> list[Any]:
    return [random, *filter(None, [sys.modules.get("numpy.random")])]


def _is_a_generator(value: Any) -> bool:
    numpy = sys.modules.get("numpy.random")
    kinds = (random.Random, torch.Generator, *((numpy.Generator, numpy.RandomState) if numpy else ()))
    return issubclass(type(value), kinds) and not isinstance(value, random.SystemRandom)


def _generator(source: Any) -> _Slot:
    """Its values can be compared."""
    if hasattr(source, "getstate"):
        return _Slot(source.getstate, source.setstate)
    if isinstance(source, torch.Generator):
        return _Slot(
            lambda: source.get_state().tolist(),
            lambda state: source.set_state(torch.tensor(state, dtype=torch.uint8, device="cpu")),
        )
    if hasattr(source, "bit_generator") and not isinstance(source, ModuleType):
        bits = source.bit_generator
        return _Slot(lambda: _listed(bits.state), functools.partial(setattr, bits, "state"))
    return _Slot(lambda: _listed(source.get_state(legacy=False)), source.set_state)


def _listed(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _listed(value) for key, value in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state


@functools.lru_cache(1024)
def _functions(kind: type) -> list[FunctionType]:
    """The methods that its `forward` may call, and the functions that those name, apart from torch's."""
    members = [each for base in kind.__mro__ for each in vars(base).items()]
    found: dict[FunctionType, None] = {}
    pending = [each for name, each in members if name == "forward"]
    while pending and len(found) < _ITEMS:
        function = getattr(each := pending.pop(), "__func__", each)
        if (
            type(function) is FunctionType
            and function not in found
            and not f"{function.__module__}".startswith("torch.")
        ):
            found[function] = None
            names = _names(function.__code__)
            pending += [each for name, each in members if name in names]
            if "-packages/" not in function.__code__.co_filename:
                pending += [each for each in _outer_values(function) if type(each) is FunctionType]
    return list(found)


def _outer_values(function: FunctionType) -> Iterator[Any]:
    yield from (function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__)
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is empty
            yield cell.cell_contents


@functools.lru_cache(4096)
def _names(code: CodeType) -> frozenset[str]:
    return frozenset(name for each in _codes(code) for name in each.co_names)


def _codes(code: CodeType) -> list[CodeType]:
    return [code, *(inner for each in code.co_consts if isinstance(each, CodeType) for inner in _codes(each))]
