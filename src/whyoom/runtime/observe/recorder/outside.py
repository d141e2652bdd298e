"""Splits what a card holds beyond this process's allocator: its context, the rest of its own, and other programs'."""

from typing import Literal, NamedTuple

import torch

from whyoom.core.catalog import overheads
from whyoom.core.units import MIB
from whyoom.runtime.observe.recorder import driver
from whyoom.runtime.process import ledger, session

_LARGEST_CONTEXT = 1280 * MIB  # one that loads every kernel at once is a little over 1 GB
JUMP = 64 * MIB  # less than this at a time is the context loading kernels
_HIDDEN = (
    "NVML does not give this process's own use here, so memory outside PyTorch was worked out from the card's free "
    "memory. What another program took during the run counts as the job's."
)


class Reading(NamedTuple):
    context: int
    other: int  # the process's own, beyond its context and its allocator
    programs: int  # that are no part of the job
    used: int  # of the whole card
    basis: Literal["measured", "modelled", "assumed"]


class Gauge:
    """For a device on which the process has a context: asking for its free memory would make one."""

    def __init__(self, device: int, number: int) -> None:
        settings = session.settings
        self._device, self._number, self._card = device, number, settings.cards[number]
        self._handle = driver.Handle(number, settings.uuids[number])
        self._programs = self._card.in_use
        self._context: int | None = None
        self._outside = 0
        self._usual = sum(overheads.context(self._card))  # on some cards a context grows in larger steps than a jump

    def measure(self) -> tuple[int, int | None]:
        """What the whole card holds, and what this process does."""
        free, total = torch.cuda.mem_get_info(self._device)
        return total - free, self._handle.used_by_this_process()

    def split(self, used: int, own: int | None, reserved: int) -> Reading:
        siblings = ledger.held_by_others(self._number)
        basis: Literal["measured", "modelled", "assumed"] = "measured"
        if own is not None and own >= reserved:  # less is another process with our id, or memory spilled to the host
            outside = own - reserved
        elif siblings:  # nothing tells their contexts from ours
            outside, basis = max(self._outside, min(overheads.context(self._card)[0], used - reserved)), "modelled"
        else:
            outside, basis = self._unexplained(used - reserved), "assumed"
        context = self._context_within(outside)
        if basis == "assumed" and outside > context:
            session.note(_HIDDEN)
        ledger.publish(self._number, reserved + outside)
        return Reading(context, outside - context, max(0, used - reserved - outside - siblings), used, basis)

    def _unexplained(self, beyond_allocator: int) -> int:
        if self._context is None and beyond_allocator > _LARGEST_CONTEXT and self._start_is_unknown():
            self._programs = beyond_allocator - overheads.context(self._card)[0]  # it was most likely there before us
        if beyond_allocator < self._programs + (self._context or 0):  # a context never shrinks, so a program has left
            self._programs = max(0, beyond_allocator - (self._context or 0))
        return max(0, beyond_allocator - self._programs)

    def _start_is_unknown(self) -> bool:
        """Without NVML, the card only seemed empty when the job began."""
        return not self._programs and self._handle.used() is None

    def _context_within(self, outside: int) -> int:
        if self._context is None:
            self._context = outside if outside <= _LARGEST_CONTEXT else overheads.context(self._card)[0]
        elif self._context == self._outside < outside and (outside - self._outside < JUMP or outside <= self._usual):
            self._context = min(outside, _LARGEST_CONTEXT)
        self._outside = outside
        return min(self._context, outside)
