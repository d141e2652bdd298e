"""Finds the script's variables that hold many tensors or arrays, or a large autograd graph."""

import contextlib
import functools
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from types import FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, cast

import torch
from torch import Tensor

from whyoom.core.capture import events
from whyoom.runtime.observe import roles, stack
from whyoom.runtime.process import frames, session

_OBJECTS = 4000  # looked at in one scan
_DEPTH = 6
_SAMPLE = 4  # a container is judged by its newest items
_PARTS = 64  # of one item
_TENSORS_OF_A_MODEL = 2000  # an item may be a state dict
_NODES = 3000
_SMALLEST_BLOCK = 512
_SEQUENCES = (list, tuple, deque, set)
_OPAQUE = (type, ModuleType, FunctionType, MethodType, str, bytes, int, float, torch.optim.Optimizer)
_BLANKS = (type(None), int)
_MODULE_INTERNALS = {"_parameters", "_buffers"}
_CAPACITY_NAMES = {"capacity", "maxlen", "max_len", "max_size", "maxsize", "buffer_size", "memory_size", "mem_size"}


@dataclass
class Holder:
    name: str  # "agent.replay.memory"
    items: int
    capacity: int | None = None  # in items
    nodes: int = 0  # about how many autograd nodes it keeps
    blocks: tuple[int, ...] = ()  # on the device, of the newest items
    identity: int = 0


def scan(frame: FrameType | None) -> dict[str, Holder]:
    """Starting from the variables of the user's frames, this one and its callers. The shortest name wins."""
    pending: deque[tuple[str, Any, int | None, int]] = deque(
        (name, value, None, 0) for name, value in _roots(frame) if not name.startswith(("__", "."))
    )
    found = {}
    seen: set[Any] = set()
    while pending and len(seen) < _OBJECTS:
        name, value, capacity, depth = pending.popleft()
        kind = type(value)
        if id(value) in seen or value is None or issubclass(kind, _OPAQUE):
            continue
        seen.add(id(value))
        try:
            if holder := _holder(name, value, capacity):
                found[name], holder.identity = holder, id(value)
            if depth < _DEPTH and not issubclass(kind, Tensor):
                pending += ((path, part, limit, depth + 1) for path, part, limit in _members(name, value))
        except Exception:  # a container of the script's own making, or one that another thread is changing
            continue
    return found


def record(found: dict[str, Holder]) -> None:
    """Let the analysis name the variables behind what piles up on the device."""
    for each in found.values():
        if each.nodes or (each.blocks and each.items >= _SAMPLE):
            session.write(events.Holder, each.name, each.items, each.capacity, each.nodes, list(each.blocks))


def _roots(frame: FrameType | None) -> Iterator[tuple[str, Any]]:
    chain: list[FrameType] = []
    libraries: list[FrameType] = []
    while frame is not None:
        if (owner := frames.owners[frame.f_code.co_filename]) != frames.PLUMBING:
            (chain if owner == frames.USER else libraries).append(frame)
        frame = frame.f_back
    for each in reversed(chain):
        yield from list(stack.variables(each).items())
        yield from list(each.f_globals.items())
    if not chain:
        yield from list(vars(sys.modules["__main__"]).items())
    for each in libraries:  # the script may have handed over a callback and kept no name for it
        yield from ((name, value) for name, value in stack.variables(each).items() if _is_of_the_script(value))


def _is_of_the_script(value: Any) -> bool:
    file = getattr(sys.modules.get(getattr(type(value), "__module__", "")), "__file__", None)
    return isinstance(file, str) and frames.owners[file] == frames.USER


def attributes(value: Any) -> dict[str, Any]:
    """Without running any of the object's own code."""
    try:
        return {**object.__getattribute__(value, "__dict__"), **slots(value)}
    except AttributeError:
        return slots(value)


def slots(value: Any) -> dict[str, Any]:
    """An object may have them beside a dictionary, and from any of its classes."""
    found, kind = {}, cast(Any, type(value))
    for slot in _slots_of(kind):
        with contextlib.suppress(AttributeError):
            found[slot.__name__] = slot.__get__(value)
    return found


@functools.lru_cache(4096)
def _slots_of(kind: Any) -> list[Any]:
    members = (each for base in kind.__mro__ if "__slots__" in vars(base) for each in vars(base).values())
    return [each for each in members if type(each) is MemberDescriptorType]


def _members(name: str, value: Any) -> Iterator[tuple[str, Any, int | None]]:
    if issubclass(type(value), dict):
        if len(value) <= _PARTS:
            yield from ((f"{name}[{key!r}]", part, None) for key, part in value.items() if type(key) in (str, int))
    elif issubclass(type(value), _SEQUENCES):
        if len(value) <= _SAMPLE * 4:
            yield from ((f"{name}[{index}]", part, None) for index, part in enumerate(value))
    else:
        members = attributes(value)
        limits = (v for key, v in members.items() if key.lstrip("_") in _CAPACITY_NAMES and type(v) in (int, float))
        capacity = next((int(limit) for limit in limits if limit > 0), None)
        members |= members.pop("_modules", None) or {}
        yield from ((f"{name}.{key}", part, capacity) for key, part in members.items() if key not in _MODULE_INTERNALS)


def _holder(name: str, value: Any, capacity: int | None) -> Holder | None:
    if issubclass(type(value), Tensor):
        block, nodes = roles.locate(value), _graph_size([value])
        if block is None or block.tag:
            return None
        return Holder(name, 1, None, nodes, (block.number,))
    numpy = sys.modules.get("numpy")
    if numpy is not None and type(value) is numpy.ndarray and value.dtype == object and value.ndim == 1:
        value, capacity = value.tolist(), len(value)
    if not issubclass(type(value), (*_SEQUENCES, dict)) or not value:
        return None
    items = value.values() if isinstance(value, dict) else value
    if type(value) is list and type(value[-1]) in _BLANKS:  # a ring that was made at its full length
        capacity, items = len(value), [item for item in value if type(item) not in _BLANKS]
    newest = [list(_arrays(item, 3)) for item in islice(items if type(items) is set else reversed(items), 2 * _SAMPLE)]
    if not any(newest):
        return None
    # Items may share memory, as a state does with the next state before it, so count what the later half adds.
    half = (len(newest) + 1) // 2
    older = {memory(array)[0] for item in newest[half:] for array in item}
    parts = (memory(part) for item in newest[:half] for part in item)
    added = {key: block for key, _, block in parts if key not in older}
    if capacity is not None and capacity < len(items):
        capacity = None
    tensors = [array for item in newest[:half] for array in item if isinstance(array, Tensor)]
    return Holder(
        name,
        len(items),
        getattr(value, "maxlen", None) or capacity,
        _graph_size(tensors) * len(items) // half,
        tuple(block for block in added.values() if block is not None)[:_PARTS],
    )


def _arrays(item: Any, depth: int) -> Iterator[Any]:
    kind, numpy = type(item), sys.modules.get("numpy")
    if issubclass(kind, Tensor):
        if item.layout is torch.strided and not issubclass(kind, torch.nn.Parameter):
            yield item
    elif numpy is not None and issubclass(kind, numpy.ndarray):
        yield item.base if isinstance(item.base, numpy.ndarray) else item
    elif depth and not issubclass(kind, (*_OPAQUE, torch.nn.Module)):
        parts = (
            item if issubclass(kind, _SEQUENCES) else (item if issubclass(kind, dict) else attributes(item)).values()
        )
        for part in islice(parts, _TENSORS_OF_A_MODEL if issubclass(kind, dict) else _PARTS):
            yield from _arrays(part, depth - 1)


def memory(array: Any) -> tuple[int, int, int | None]:
    """What identifies it, its size, and its block if it is on the device."""
    if not isinstance(array, Tensor):
        return id(array), array.nbytes, None
    # Asking for the storage would give it a Python object, which changes how a real run adds gradients.
    whole = array if array._base is None else array._base
    if (block := roles.locate(array)) is None:
        return whole.data_ptr(), whole.nbytes * whole.is_cpu, None
    return ~block.number, -(-whole.nbytes // _SMALLEST_BLOCK) * _SMALLEST_BLOCK, block.number


def _graph_size(tensors: list[Tensor]) -> int:
    pending = [tensor.grad_fn for tensor in tensors]
    seen: set[Any] = set()
    while pending and len(seen) < _NODES:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += (earlier for earlier, _ in node.next_functions)
    return len(seen)
