"""What a call did, kept for the next one like it. Most of a job's calls differ in nothing that host code can see.

Where all that a call left is new tensors, the same requests are then made of the real allocator without that code.
"""

import threading
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from whyoom.runtime.device import books
from whyoom.runtime.device.library import ALLOCATED, FREED, GREW, Event
from whyoom.runtime.device.results import Fill
from whyoom.runtime.process.torch_compat.allocator import address_of
from whyoom.runtime.process.torch_compat.kernels import empty_strided
from whyoom.runtime.process.torch_compat.operators import C

_MOST = 1 << 18  # items in a thread's keys, since shapes that seldom repeat must not fill the host


class Repeat:
    def __init__(self, call: int | None, fill: Fill | None) -> None:
        self.call, self.fill = call, fill  # its number in the tally, and what sees to its values if it has any
        self.steps: list[tuple[int, Any]] = []  # a tensor's place, and its layout, or None to drop it

    def plan(self, events: list[Event], described: list[books.Description], result: Any) -> bool:
        """Leaves no steps if they would not do just the same. Libraries set up other streams than 0 at any time."""
        results = list(result) if type(result) in (tuple, list) else [result]
        device, last = C._cuda_getDevice(), {event[2]: event for event in events if event[0] <= FREED}
        steps: list[tuple[int, Any]] = []
        made, scratch = {}, {}
        for at, each in (pair for pair in enumerate(results) if pair[1] is not None):
            if type(each) is not Tensor or each.get_device() != device or each._is_view() or each.is_complex():
                return False
            step = at, (tuple(each.shape), each.stride(), each.dtype)
            span = 1 + sum((size - 1) * stride for size, stride in zip(each.shape, each.stride(), strict=True))
            if not (address := address_of(each)) and not each.numel():
                steps.append(step)
            elif address in made or last.get(address) != (ALLOCATED, device, address, span * each.element_size(), 0):
                return False
            made[address] = step
        for at, event in enumerate(events, len(results)):
            kind, on, address, size, stream = event
            if kind == ALLOCATED and last[address] is event and address in made:
                steps.append(made[address])
            elif kind == ALLOCATED and last[address] is not event and (on, stream) == (device, 0):
                scratch[address] = at
                steps.append((at, ((size,), (1,), torch.uint8)))
            elif kind == FREED and address in scratch:
                steps.append((scratch.pop(address), None))
            elif kind not in (FREED, GREW):
                return False
        self._described, self._kind, self._places = described, type(result), range(len(results))
        self.steps = steps if made else []
        return True

    def request(self, follow: bool = False) -> Any:
        made = {}
        for place, layout in self.steps:
            made[place] = layout and empty_strided(*layout)
        books.enter_as(self._described, books.take())
        return made[0] if self._kind is Tensor else self._kind(map(made.get, self._places))


class _Known(threading.local):
    """Each thread has its own handles and plans in the libraries."""

    def __init__(self) -> None:
        self.repeats: dict[tuple[Any, ...], Repeat | None] = {}  # None after the first call
        self.size = 0


known = _Known()


def forget(*_: object) -> None:
    global known
    known = _Known()


def is_second(key: tuple[Any, ...], inputs: list[Tensor]) -> bool:
    """A first call may set up a library, or try its algorithms. Some tensors hold more than a key says."""
    if key in known.repeats:
        return all(x.is_cuda and not x.is_complex() and (books.locate(x) or not x.numel()) for x in inputs)
    if known.size > _MOST:
        forget()
    known.repeats[key], known.size = None, known.size + len(key)
    return False


def describe(given: Iterable[Any], key: list[Any], inputs: list[Tensor], minds_floats: bool) -> None:
    """Adds to `key` all that host code or `results` can tell of these arguments, and their tensors to `inputs`."""
    for each in given:
        kind = type(each)
        if kind is Tensor or (kind is not int and isinstance(each, Tensor)):
            inputs.append(each)
            # Kernels go by alignment, and a reduction's scratch by its kernel.
            key += each.shape, each.stride(), each.dtype, each.requires_grad, each.storage_offset() & 15
            memory = books.live.get(address_of(each))
            key += (memory.device, memory.state, memory.fill is None) if memory else (each.get_device(),)
        elif kind is list:
            key += kind, len(each)
            describe(each, key, inputs, minds_floats)
        else:
            key += kind, (minds_floats or kind is not float) and each
