"""What this process holds on the cards, counting what the iterations that were skipped would have added."""

import math
import sys
import threading
from dataclasses import dataclass, field
from typing import Any

from whyoom.core.capture import events
from whyoom.runtime.device import meter
from whyoom.runtime.device.books import Memory as Block
from whyoom.runtime.device.meter import Reading
from whyoom.runtime.process import session

_BYTES_TO_A_REQUEST = 32 * 1024  # loading so many takes about as long
_TAIL = 10
_FEW_SIZES = 3


class Tally(threading.local):
    """What this thread has done."""

    passes = 0  # forward or backward
    updates = 0  # backward passes and steps of an optimizer
    batches = 0  # from data loaders
    loaded = 0  # their bytes


@dataclass(eq=False)
class Owed:
    """Memory that piles up by ways that dry iterations do not follow, such as a graph."""

    size: int
    witnesses: list[Block]  # some of what did pile up; the rest would have gone when these go
    # For one tensor that is rebuilt ever larger, which has no witnesses: the level with it, and its size.
    floor: int = 0
    swollen: int = 0
    number: int = field(default_factory=lambda: meter.mark())

    def stands(self, level: int) -> bool:
        if not self.witnesses:
            return level >= self.floor or any(
                each.size >= self.swollen and each.tag is None for each in reversed(meter.blocks())
            )
        return 2 * sum(each.is_live for each in self.witnesses) >= len(self.witnesses)


@dataclass(eq=False)
class Padding:
    """An item that containers repeat. Each reference to it stands for one that a skipped iteration would have made."""

    item: Any
    device: float  # bytes of one
    host: float
    count: int = 0
    number: int = field(default_factory=lambda: meter.mark())

    @property
    def size(self) -> int:
        return round(self.count * self.device)

    def stands(self, _level: int) -> bool:
        self.count = min(self.count, sys.getrefcount(self.item) - _OWN_REFERENCES)
        return self.count > 0


class Peak:
    """The highest reading while it is among `peaks`."""

    value = 0
    updates = 0  # this thread's, when it was read


_OWN_REFERENCES = (lambda holder: sys.getrefcount(holder.item))(Padding(object(), 0, 0, number=0))

tally = Tally()
owed: list[Owed | Padding] = []
peaks: set[Peak] = set()
highest = _highest_real = told = 0  # of all readings, with and without what is owed
_doubted = ""


def read() -> Reading:
    global highest, _highest_real
    level, peak, requests = meter.read()
    _highest_real = max(_highest_real, peak)
    if owed:
        before = total_owed()
        owed[:] = [each for each in owed if each.stands(level)]
        peak, level = peak + before, level + total_owed()
    highest = max(highest, peak)
    for each in list(peaks):
        if peak > each.value:
            each.value, each.updates = peak, tally.updates
    return Reading(level, peak, requests + tally.loaded // _BYTES_TO_A_REQUEST)


def restart() -> None:
    """Items have just been replaced by padding, and were never there together."""
    level = meter.read().level
    owed[:] = [each for each in owed if each.stands(level)]


def total_owed() -> int:
    return sum(each.size for each in owed)


def reach(peak: int) -> None:
    """A skipped iteration would have come this high."""
    global highest
    highest = max(highest, peak)
    for each in list(peaks):
        each.value = max(each.value, peak)
    tell_peak()


def tell_peak() -> None:
    global told
    if abs((extra := highest - _highest_real) - told) > told // 1000:
        told = extra
        out = session.writer()
        out.write(events.SkippedPeak(out.now(), extra))


def doubt_uneven(heights: list[list[int]], where: str, *, may_pin: bool, swells: bool) -> None:
    """`heights` has those of each path, one for each size. The shares cover the errors on random scripts."""
    global _doubted
    every = [height for each in heights for height in each] or [0]
    # It matters which step meets the fullest card, and many sizes leave gaps that a few do not.
    timing = min(told, max(every) - min(every)) // 4
    gaps = max((max(each) - min(each) for each in heights if len(each) > _FEW_SIZES), default=0) // 8
    pinned = may_pin * (max(every) - min(every)) // 2  # about one of the large step's blocks
    if (bound := gaps + max(timing, pinned, swells * told * 2 // 5)) > meter.room() // 500:
        _doubted = _doubted or where  # one doubt for the process, since its loops do not add up
        text = "Steps differ in size, so those that were skipped may need somewhat more."
        session.doubt("shapes-vary", text, where=_doubted, bound=bound, next="--full runs every step.")


def is_doomed() -> bool:
    return meter.has_failed() or highest > meter.room() > 0


def beyond_highest(values: list[int], to_come: float) -> int:
    """By how much the highest of many more may pass these, if their tail falls off exponentially.

    Sizes that are capped crowd at the top, which gives next to nothing.
    """
    top = sorted(values, reverse=True)[: max(2, min(_TAIL, len(values) // 2)) + 1]
    scale = sum(top[:-1]) / (len(top) - 1) - top[-1] if len(top) > 1 else 0
    return round(scale * (1 + math.log1p(to_come / max(1, len(values)))))
