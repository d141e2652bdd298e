"""Reads the library's log into the capture, and keeps a record of each live block."""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import torch
from torch import Tensor

from whyoom.core.capture.events import EmptyCache, Origin, Refused
from whyoom.core.units import MIB
from whyoom.runtime import values
from whyoom.runtime.device import cards, library, outside, pools
from whyoom.runtime.device.cards import opened
from whyoom.runtime.device.library import ALLOCATED, FREED, LOGGED, NOTABLE, Event, counters
from whyoom.runtime.device.running import running
from whyoom.runtime.observe import sites, tally
from whyoom.runtime.observe.activity import activity
from whyoom.runtime.observe.roles import Role
from whyoom.runtime.process import session
from whyoom.runtime.process.torch_compat.allocator import address_of
from whyoom.runtime.values import GUESSED, REAL, UNCOMPUTED, lock

_REWIND_AT = 2048  # events, which keeps the log in the processor's cache
_NO_SHAPE = torch.Size([0])
Description = tuple[str, Origin, int]  # of a block: its operator, origin and shape
Entered = tuple[list[Event], list[Description]]


class Memory:
    __slots__ = (
        "counted",
        "device",
        "fill",
        "host",
        "is_foreign",
        "is_live",
        "number",
        "seed",
        "site",
        "size",
        "state",
        "tag",
    )

    def __init__(self, number: int, size: int, device: Any, counted: int) -> None:
        self.number, self.size, self.device, self.counted = number, size, device, counted
        self.state, self.seed, self.site = UNCOMPUTED, 0, 0
        self.host: Tensor | None = None
        self.fill: Any = None
        self.tag: tuple[Role, str | None] | None = None
        self.is_live = True
        self.is_foreign = False  # it holds what an extension's kernel would have written


live: dict[int, Memory] = {}  # by address
borrowed: dict[int, Memory] = {}  # from other processes
numbers = count()
read = 0  # events of the log
any_foreign = False
last_site = 0  # of the latest request
optional_sizes: set[int] = set()  # of the workspaces that cuDNN can do without. They are odd, unlike any tensor of its.
shapes: dict[int, tuple[torch.Size, torch.dtype]] = {}  # by address, of large temporaries in the running operator
uploads: deque[Tensor] = deque()  # bytes on their way to the device, one for each event of that kind
here: Callable[[], sites.Place] = sites.here  # compiled code has another way
_heir_of: Memory | None = None


def find_places_with(find: Callable[[], sites.Place]) -> None:
    global here
    here = find


@contextlib.contextmanager
def in_place_of(memory: Memory | None) -> Iterator[None]:
    """What is made meanwhile counts as made where this block was."""
    global _heir_of
    settle()
    _heir_of = memory
    try:
        yield
    finally:
        _heir_of = None


def enter(label: str, origin: Origin, outputs: Sequence[Tensor]) -> Entered:
    """Write down what one operator did, which is all that is new in the log."""
    events, results, described = take(), {address_of(each): each for each in outputs}, []
    last = {event[2]: event for event in events if event[0] <= FREED}
    for event in events:
        kind, _, address, size, _ = event
        if kind != ALLOCATED:
            continue
        if (stays := last[address] is event) and (result := results.get(address)) is not None:
            described.append((label, origin, sites.shape(result.shape, result.dtype)))
            continue
        dims, dtype = shapes.get(address) or (_NO_SHAPE, torch.uint8)
        shape = sites.shape(dims, dtype) if dims.numel() * dtype.itemsize == size else sites.shape((size,), torch.uint8)
        if stays and results:  # a block that stays beside the results is a library's
            described.append(("cuDNN" if "cudnn" in label else "cuBLAS", "workspace", shape))
        else:
            described.append((label, origin if stays else "optional" if size in optional_sizes else "scratch", shape))
    shapes.clear()
    enter_as(described, events)
    return events, described


def take() -> list[Event]:
    """First, since a garbage collection in what follows may run code that comes here again."""
    global read
    start, read = read, counters[LOGGED]
    events = list(library.events(start, read))
    if read > _REWIND_AT and library.native.whyoom_rewind(read):
        read = 0
    return events


def enter_as(described: list[Description], events: list[Event]) -> None:
    """`described` has an item for each request."""
    global last_site
    out, place, descriptions = session.writer(), None, iter(described)
    for after, event in enumerate(events, 1):
        kind, index, address, size, stream = event
        if kind == FREED:
            if (memory := live.pop(address, None)) is not None:
                memory.is_live = False
                memory.device.level -= memory.counted
                if memory.host is not None:
                    values.keep_values(memory, None)
                out.free(memory.number)
        elif kind == ALLOCATED:
            # Another thread may have made one meanwhile.
            label, origin, shape = next(descriptions, None) or ("empty", "factory", sites.shape((size,), torch.uint8))
            site = sites.site(label, origin, place := place or here())
            device, number = opened.get(index) or cards.device(index), next(numbers)
            # Large blocks vary in size with where they land, so they count as requested.
            counted = size + 511 & -512 if size <= MIB else 0 if size in optional_sizes else size
            live[address] = memory = Memory(number, size, device, counted)
            memory.site = last_site = site = site if _heir_of is None else _heir_of.site
            device.requests += 1
            device.level = level = device.level + counted
            if level > device.peak:
                device.peak, device.largest = level, max(device.largest, counted)
            out.alloc(
                number, device.number, size, pools.stream_of(address, stream) if pools.in_use else stream, site, shape
            )
        else:
            _hear(event, events[after] if after < len(events) else None)


def settle(label: str = "empty") -> None:
    """Write down what happened outside any operator."""
    if read != counters[LOGGED]:
        with lock:
            enter(label, _stray_origin(), ())


def settle_frees() -> None:
    """From another thread, which cannot say who made a request."""
    if all(event[0] != ALLOCATED for event in library.events(read, counters[LOGGED])):
        settle()


def refuse(index: int, size: int) -> None:
    """A request has failed, and the script is about to hear of it."""
    label, origin = running.call[2:] if running.call else ("empty", _stray_origin())
    with lock:
        settle(label)
        out, site = session.writer(), sites.site(label, origin, here())
        out.write(Refused(out.now(), cards.device(index).number, size, 0, site, sites.shape((size,), torch.uint8)))
        out.flush()


def memory_of(tensor: Tensor) -> Memory:
    if counters[NOTABLE] > read:
        settle()
    return live.get(address := address_of(tensor)) or _elsewhere(tensor, address)


def locate(tensor: Tensor) -> Memory | None:
    """The memory under a dense tensor on the device."""
    if counters[NOTABLE] > read:
        settle()
    try:
        return live.get(address_of(tensor))
    except (RuntimeError, NotImplementedError):  # sparse, or a wrapper of vmap's
        return None


def around(address: int) -> tuple[Memory, int] | None:
    """The block that holds this address, and how far into it that is."""
    if memory := live.get(address):
        return memory, 0
    return next(((each, address - at) for at, each in list(live.items()) if 0 < address - at < each.size), None)


def touch(memory: Memory) -> None:
    """A kernel that is not PyTorch's was given this block, to read or to write. A constant is most likely a result."""
    global any_foreign
    if memory.state == UNCOMPUTED:
        return
    if memory.host is None:
        values.forget(memory, (memory.fill and memory.fill[0]) or None)
        any_foreign = memory.is_foreign = True
    else:
        memory.state = max(memory.state, GUESSED)
        if memory.host is not None and memory.size <= MIB and not memory.host.any():
            any_foreign = memory.is_foreign = True


def _stray_origin() -> Origin:
    return "backward" if activity.in_backward else "factory"


def _flushed(index: int, *, was_short: bool) -> None:
    """The allocator gave its cache back. Whether it has to for want of memory is for a replay to decide."""
    if not was_short:
        out = session.writer()
        out.write(EmptyCache(out.now()))
    cards.device(index).publish()


def _hear(event: Event, following: Event | None) -> None:
    kind, index, first, second, _ = event
    if kind == library.RELEASED:
        pools.released(first)
        if following is None or following[:2] != event[:2]:
            _flushed(index, was_short=bool(second))
    elif kind == library.TOUCHED:
        if found := around(first):
            touch(found[0])
            tally.count_foreign(last_site, found[0].size - found[1])
    elif kind == library.UPLOADED:
        _store_bytes(first, uploads.popleft())
    elif kind in (library.GREW, library.CONTEXT):
        cards.device(index).publish()
    else:
        outside.hear(kind, index, first, second)


def _store_bytes(address: int, data: Tensor) -> None:
    if found := around(address):
        memory = found[0]
        if len(data) == memory.size:
            values.keep_values(memory, data)
            memory.state, memory.fill = REAL, None
        else:
            touch(memory)


def _elsewhere(tensor: Tensor, address: int) -> Memory:
    """For a tensor that is empty, or lies over memory that something else owns."""
    if memory := borrowed.get(address):
        return memory
    memory = Memory(-1, tensor.untyped_storage().nbytes() if address else 0, None, 0)
    if not address:
        memory.state = REAL
    elif found := around(address):  # as through DLPack
        owner, start = found
        memory.state, memory.fill = owner.state, owner.fill
        if owner.host is not None:
            part = owner.host.untyped_storage()[start : start + memory.size]
            memory.host = torch.tensor((), dtype=torch.uint8, device="cpu").set_(part)
    return memory


def _disown() -> None:
    """A forked child has its parent's tensors, but not their blocks."""
    global read
    live.clear()
    read = counters[LOGGED]


os.register_at_fork(after_in_child=_disown)
