"""Results whose sizes depend on values. Without the values they are guessed high."""

import os
from typing import Any

import torch
from torch import Tensor

from whyoom.runtime import values
from whyoom.runtime.process import frames, session
from whyoom.runtime.process.torch_compat import operators as ops
from whyoom.runtime.process.torch_compat.operators import Op
from whyoom.runtime.values import GUESSED, REAL, UNCOMPUTED, UNDECIDED, outcomes, stand_ins

_LARGEST_GUESS = 1 << 20  # indices made up for a larger result would cost more than they are worth
_MOST_PAIRS = 1 << 26  # of boxes, that the host compares

_guessed: set[tuple[str, bool]] = set()


def note_guess(what: str, *, high: bool = True) -> None:
    """Say, for the first of each kind, that a size was guessed: at its largest, or else from stand-ins."""
    if (what, high) in _guessed:
        return
    _guessed.add((what, high))
    where = frames.caller()
    at = f", first at {frames.package_path(where) or where.removeprefix(os.getcwd() + os.sep)}," if where else ""
    how = "taken at its largest" if high else "guessed from stand-ins"
    session.note(f"The size of {what}{at} depends on values that were not computed, and was {how}.")


def doubt(what: str) -> None:
    """For a size that has no largest."""
    text = f"The size of {what} depends on values that were not computed."
    session.doubt("uncomputed-size", text, where=frames.caller(), next="`whyoom record` measures it on a real GPU.")


def nonzero(mask: Tensor) -> tuple[int, Tensor | None, int]:
    """How many places it selects, those places unless they are too many to make up, and their state."""
    memory = values.memory_of(mask)
    if memory.state < UNDECIDED or isinstance(memory.fill, stand_ins.Mask):
        if memory.state != REAL:
            note_guess("a selection", high=False)
        if memory.state == UNCOMPUTED and mask.numel() > _LARGEST_GUESS:
            return round(memory.fill.share * mask.numel()), None, UNCOMPUTED
        places = values.readable(mask, memory).nonzero()
        return len(places), places, min(memory.state, GUESSED)
    note_guess("a selection")
    if mask.dtype is torch.bool:  # so that counting it later agrees
        values.forget(memory, True)
    if mask.numel() > _LARGEST_GUESS:
        return mask.numel(), None, UNCOMPUTED
    return mask.numel(), torch.ones(mask.shape, dtype=torch.bool, device="cpu").nonzero(), GUESSED


def unique(op: Op, source: Tensor, *args: Any, **kwargs: Any) -> tuple[tuple[Tensor, ...], int]:
    """The results of any form of `unique`, on the host, and their state."""
    state = values.state_of(source)
    if state != REAL:
        note_guess("the result of unique", high=state >= UNDECIDED)
    if state < UNDECIDED:
        return op(values.on_host(source), *args, **kwargs), state
    distinct = torch.arange(source.numel(), device="cpu").view(source.shape)
    found = None if source.is_floating_point() else values.memory_of(source).fill
    if type(found) is stand_ins.Choices and "dim" not in op.name():
        distinct = distinct % (found.high - found.low + 1) + found.low
    return op(distinct.to(source.dtype), *args, **kwargs), GUESSED


def note_repeats(counts: Tensor) -> None:
    """For `repeat_interleave`, whose counts are its result's size."""
    state = values.state_of(counts)
    if state == UNCOMPUTED and not isinstance(values.memory_of(counts).fill, stand_ins.Counts):
        doubt("the result of repeat_interleave")
    elif state != REAL:
        note_guess("the result of repeat_interleave", high=False)


def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    count = len(boxes)
    if not count or (values.state_of(boxes) == values.state_of(scores) == REAL and count**2 <= _MOST_PAIRS):
        hosts = (values.on_host(part).double() for part in (boxes, scores))
        return upload(ops.find("torchvision::nms")(*hosts, threshold), boxes.device, REAL)
    note_guess("what nms keeps")
    return upload(torch.arange(count, device="cpu"), boxes.device, GUESSED)


def upload(host: Tensor, device: torch.device, state: int) -> Tensor:
    """A new device tensor with these values."""
    tensor = torch.empty_like(host, device=device)
    give(tensor, host, state)
    return tensor


def give(tensor: Tensor, host: Tensor | None, state: int) -> None:
    """Give a new device tensor these values, if there is room for them."""
    memory = values.memory_of(tensor)
    if host is not None and values.has_room(memory.size, host.dtype):
        values.store(tensor, memory, host, min(state, GUESSED))
    else:
        values.forget(memory, None if host is None else outcomes.described(host))
