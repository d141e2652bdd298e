"""What this process holds on the cards, counting what the iterations that were skipped would have added."""

import math
import sys
import threading
from dataclasses import dataclass, field
from typing import Any

from whyoom.core.capture import events
from whyoom.runtime.device import meter
from whyoom.runtime.device.books import Memory
from whyoom.runtime.device.meter import Reading
from whyoom.runtime.loops.lanes import now
from whyoom.runtime.loops.net import FULL
from whyoom.runtime.process import session

_BYTES_TO_A_REQUEST = 32 * 1024  # loading so many takes about as long
_WORTH_NOTICE = 64 * 1024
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
    """Memory that would have piled up outside any container that was filled, such as a graph."""

    size: int
    witnesses: list[Memory]  # some of what did pile up; the rest would have gone when these go
    number: int = field(default_factory=meter.mark)

    def stands(self) -> bool:
        return 2 * sum(each.is_live for each in self.witnesses) >= len(self.witnesses)


@dataclass(eq=False)
class Padding:
    """An item that a container repeats. Each reference stands for one that a skipped iteration would have made."""

    item: Any
    device: float  # bytes of one
    host: float
    count: int = 0
    graph: float = 0  # more bytes of one, until a backward pass frees these blocks of the real item's graph
    witnesses: list[Memory] = field(default_factory=list)
    real: Any = None
    number: int = field(default_factory=meter.mark)

    @property
    def size(self) -> int:
        return round(self.count * (self.device + self.graph))

    def stands(self) -> bool:
        if self.graph and not any(each.is_live for each in self.witnesses):
            self.graph, self.real = 0, None
        self.count = min(self.count, sys.getrefcount(self.item) - _OWN_REFERENCES)
        return self.count > 0


class Peak:
    """The highest reading while it is among `peaks`."""

    value = 0


_OWN_REFERENCES = (lambda holder: sys.getrefcount(holder.item))(Padding(object(), 0, 0, number=0))

tally = Tally()
owed: list[Owed | Padding] = []
peaks: set[Peak] = set()
highest = _highest_real = told = 0  # of all readings, with and without what is owed
_loop_highest = 0  # since the outermost loop began
_doubted = ""


def read() -> Reading:
    global highest, _highest_real, _loop_highest
    level, peak, requests = meter.read()
    _highest_real = max(_highest_real, peak)
    if owed:
        before = total_owed()
        owed[:] = [each for each in owed if each.stands()]
        peak, level = peak + before, level + total_owed()
    now.gains += peak > _loop_highest + _WORTH_NOTICE
    _loop_highest = max(_loop_highest, peak) if now.loops else 0
    highest = max(highest, peak)
    for each in list(peaks):
        each.value = max(each.value, peak)
    return Reading(level, peak, requests + tally.loaded // _BYTES_TO_A_REQUEST)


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


def doubt_uneven(heights: list[int], where: str, tallest: int, *, lingers: bool, may_pin: bool) -> None:
    """`heights` are those of ordinary iterations, and `tallest` that of the largest draw or batch too.

    The shares cover the errors on random scripts.
    """
    global _doubted
    spread = max(heights) - min(heights)
    # It matters which step meets the fullest card, and many sizes leave gaps that a few do not.
    timing = min(told, spread) // 4
    gaps = spread // 8 * (len(set(heights)) > _FEW_SIZES)
    pinned = may_pin * (tallest - min(heights)) // 2  # about one of the large step's blocks
    # Where a block that lingers lands depends on every step.
    split = lingers * min(tallest - min(heights), 2 * meter.largest()) // 4
    if (bound := max(split, gaps + max(timing, pinned))) > meter.room() // 500:
        _doubted = _doubted or where  # one doubt for the process, since its loops do not add up
        text = "Steps differ in size, so those that were skipped may need somewhat more."
        session.doubt("shapes-vary", text, where=_doubted, bound=bound, next=FULL)


def is_doomed() -> bool:
    return meter.has_failed() or highest > meter.room() > 0


def beyond_highest(values: list[int], to_come: float) -> int:
    """By how much the highest of many more may pass these, if their tail falls off exponentially.

    Sizes that are capped crowd at the top, which gives next to nothing.
    """
    top = sorted(values, reverse=True)[: max(2, min(_TAIL, len(values) // 2)) + 1]
    scale = sum(top[:-1]) / (len(top) - 1) - top[-1] if len(top) > 1 else 0
    return round(scale * (1 + math.log1p(to_come / max(1, len(values)))))


def doubt_sizes(sizes: list[int], to_come: int, where: str) -> None:
    """For items that were never loaded, going by those that were."""
    if sizes and (more := beyond_highest(sizes, to_come)) > 0:
        text = "Sizes vary from item to item, and not all were loaded, so another may need more."
        session.doubt(
            "undrawn", text, where=where, bound=round((highest - read().level) * more / max(sizes)), next=FULL
        )
