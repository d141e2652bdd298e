"""What the steps that were skipped would have added to a card, and when that would fill it."""

from collections import Counter
from typing import NamedTuple

from whyoom.analysis.replay.timeline import Process, Request, Track
from whyoom.core.allocator.options import LARGEST_SMALL, MIN_BLOCK
from whyoom.core.capture.events import Growth, SkippedPeak
from whyoom.core.units import MIB

_SMALL_SEGMENT, _SHARED_SEGMENT, _OWN_SEGMENT_FROM = 2 * MIB, 20 * MIB, 10 * MIB


class Forecast(NamedTuple):
    tensors: int  # bytes on top of the peak that was seen, over all that grows
    extra: int  # the same, with what is lost at the ends of segments
    # The rest is of the variable that grows most.
    variable: str | None
    requests: Counter[Request]  # some of those that piled up
    loop: str | None
    step: int  # at which the loop was ended
    peak: int  # allocated in that step
    bytes_per_step: int
    cost_per_step: float  # as `extra` counts
    full_at_step: int | None
    fills: bool  # the job lives to see it full
    horizon: int | None  # steps assumed, when the loop's length is not known

    @property
    def request(self) -> Request | None:
        return max(self.requests, key=lambda each: each.size * self.requests[each], default=None)

    def step_that_fills(self, room: int) -> int:
        """`room` is for allocated bytes."""
        steps = min(max(0, room - self.peak), self.extra) / self.cost_per_step
        return self.step + int(steps) + 1


def of(track: Track, processes: list[Process]) -> Forecast | None:
    extra, growths = 0, []
    for process in processes:
        said = process.said_of_blocks(Growth)
        if own := [(each, made) for each, made in said if not made or any(one.track is track for one in made)]:
            growths += own
            extra += next((each.extra for each in reversed(process.said(SkippedPeak))), 0)
    if extra <= 0:
        return None
    largest, piled = max(growths, key=lambda each: (each[0].bytes_to_come, each[0].time))
    same = [(each, made) for each, made in growths if each.holder == largest.holder]
    # A loop inside another is shortened first, and its steps are the ones that people count. Its last word counts.
    first = [each for each, _ in same if (each.loop, each.step) == (same[0][0].loop, same[0][0].step)][-1]
    rate, packing = max(1, first.bytes_per_step), _packing(piled or same[0][1])
    return Forecast(
        tensors=extra,
        extra=round(extra * packing),
        variable=largest.holder or None,
        requests=same[0][1] + piled,
        loop=first.loop or None,
        step=first.step,
        peak=first.peak,
        bytes_per_step=rate,
        cost_per_step=rate * packing,
        full_at_step=first.step + first.steps_to_full if first.steps_to_full else None,
        fills=any(_fills(each) for each, _ in same),
        horizon=(largest.horizon or 0) if not largest.steps_to_full else None,
    )


def _fills(growth: Growth) -> bool:
    to_full = growth.steps_to_full or 0
    return to_full > 0 and (growth.steps_left is None or to_full <= growth.steps_left)


def _packing(requests: Counter[Request]) -> float:
    """Reserved bytes for each allocated one, when segments fill with blocks of these sizes."""
    blocks = [-(-request.size // MIN_BLOCK) * MIN_BLOCK for request in requests.elements()]
    return sum(map(_footprint, blocks)) / sum(blocks) if blocks else 1.0


def _footprint(size: int) -> float:
    if size >= _OWN_SEGMENT_FROM:
        return -(-size // _SMALL_SEGMENT) * _SMALL_SEGMENT
    segment = _SMALL_SEGMENT if size <= LARGEST_SMALL else _SHARED_SEGMENT
    return segment / (segment // size)
