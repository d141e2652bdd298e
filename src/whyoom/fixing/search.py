"""Chooses the values that `fit` tries, so that few runs find the largest one that fits.

Memory is close to linear in most knobs, so each guess comes from a line through the two most telling runs.
Fragmentation makes the boundary ragged, so no value above one that failed is trusted, even if it would fit.
"""

import math
from typing import NamedTuple

MOST_RUNS = 8
_CLOSE = 1.04  # the search ends when the smallest failure is within this factor of the largest success
_FLAT = 0.01  # a change in need below this share is no change
_FARTHEST = 16  # the largest step upwards, as a factor


class Point(NamedTuple):
    value: int
    load: float  # the need as a share of the room; infinite for a run that crashed
    fits: bool


class Search:
    def __init__(self, minimum: int = 1, maximum: int | None = None) -> None:
        self.minimum, self.maximum = minimum, maximum
        self.points: list[Point] = []

    def _demand(self, point: Point) -> int:
        return point.value

    @property
    def failure(self) -> Point | None:
        return min((point for point in self.points if not point.fits), key=self._demand, default=None)

    @property
    def best(self) -> Point | None:
        limit = self._demand(self.failure) if self.failure else math.inf
        return max((p for p in self.points if p.fits and self._demand(p) < limit), key=self._demand, default=None)

    @property
    def is_flat(self) -> bool:
        """Whether values far apart made no difference."""
        known = sorted(point for point in self.points if math.isfinite(point.load))
        loads = [point.load for point in known]
        return len(known) > 1 and known[-1].value >= 2 * known[0].value and max(loads) <= min(loads) * (1 + _FLAT)

    @property
    def is_settled(self) -> bool:
        best, failure = self.best, self.failure
        if best is None:
            return failure is not None and failure.value <= self.minimum
        if failure is None:
            return (self.maximum is not None and best.value >= self.maximum) or (self.is_flat and len(self.points) > 3)
        return failure.value <= max(best.value + 1, best.value * _CLOSE)

    def next_value(self, fixed_load: float) -> int | None:
        """`fixed_load` is a first idea of the load at zero. None when the search is over."""
        if self.is_settled or len(self.points) >= MOST_RUNS:
            return None
        best, failure = self.best, self.failure
        if best is not None and failure is not None:
            return self._between(best, failure)
        ordered = sorted(self.points)
        start = Point(0, fixed_load, True)
        if best is not None:
            guess = _crossing(ordered[-2] if len(ordered) > 1 else start, best) or math.inf
            value = int(min(max(guess * 1.01, best.value * _CLOSE, best.value + 1), best.value * _FARTHEST))
            return min(value, self.maximum or value)
        lowest = ordered[0]
        guess = _crossing(lowest, ordered[1] if len(ordered) > 1 else start) or 0
        if len(ordered) > 1 and (curved := _crossing_of_power(start, lowest, ordered[1])):
            guess = min(guess, curved)
        if len(self.points) == MOST_RUNS - 1 or self.is_flat:
            return self.minimum
        margin = 0.99 if len(ordered) < 3 else 0.9 ** (len(ordered) - 2)  # by then the lines are too hopeful
        value = int(min(guess, lowest.value) * margin) if guess > 0 else lowest.value // 8
        return max(self.minimum, min(value, lowest.value - 1))

    def line(self) -> tuple[Point, Point] | None:
        """The two runs that best show the slope around the answer: the answer and the one farthest from it nearby."""
        known = [point for point in self.points if math.isfinite(point.load)]
        anchor = self.best or min(known, default=None)
        if anchor is None:
            return None
        others = [point for point in known if point.value != anchor.value]
        near = [point for point in others if max(point.value, anchor.value) / min(point.value, anchor.value) >= 1.2]
        other = min(near or others, key=lambda point: abs(point.value - anchor.value), default=None)
        return other and (anchor, other)

    def _between(self, low: Point, high: Point) -> int:
        middle = math.sqrt(low.value * high.value)
        guess = _crossing(low, high) or middle
        # The same end moving twice means a curve or a jump. A line through that end's last two runs follows a curve.
        last, before = self.points[-1], self.points[-2]
        if last.fits == before.fits:
            along = _crossing(before, last)
            guess = along if along is not None and low.value < along < high.value else middle
        if high.value <= low.value * _CLOSE**2:
            guess = middle
        else:  # a run just inside the guess, or just past the best, can end the search from either side
            guess = min(max(guess * 0.99, low.value * _CLOSE), high.value / _CLOSE + 1)
        return max(low.value + 1, min(int(guess), high.value - 1))


class Reversed(Search):
    """For a knob of which more needs less, such as a number of minibatches. The smallest that fits is wanted."""

    def _demand(self, point: Point) -> int:
        return -point.value

    def line(self) -> None:
        return None

    @property
    def is_settled(self) -> bool:
        best, failure = self.best, self.failure
        if best is None:
            return self.is_flat
        return best.value <= (max(failure.value + 1, failure.value * _CLOSE) if failure else self.minimum)

    def next_value(self, fixed_load: float) -> int | None:
        if self.is_settled or len(self.points) >= MOST_RUNS:
            return None
        best, failure = self.best, self.failure
        low = failure.value + 1 if failure else self.minimum
        high = best.value - 1 if best else low * _FARTHEST**2
        # The need is close to linear in one over the value.
        near = sorted((p for p in self.points if math.isfinite(p.load)), key=lambda point: abs(point.load - 1))
        pairs = [*((1 / point.value, point.load) for point in near[:2]), (0.0, fixed_load)]
        (one, load), (other, other_load) = pairs[0], pairs[min(1, len(pairs) - 1)]
        share = one + (1 - load) * (other - one) / (other_load - load) if other_load != load else 0
        guess = math.ceil(1 / share) if share > 0 else round(math.sqrt(low * high))
        if failure and best:
            guess = min(max(guess, round(failure.value * _CLOSE)), round(best.value / _CLOSE))
        return max(low, min(guess, high))


def falls(points: list[Point]) -> bool:
    """Whether the need is clearly lower at the largest value than at the smallest."""
    known = sorted(point for point in points if math.isfinite(point.load))
    return len(known) > 1 and known[-1].load < known[0].load * (1 - 10 * _FLAT)


def _crossing(one: Point, other: Point) -> float | None:
    """Where the line through two points reaches a full card, if it rises."""
    if one.value == other.value or not (math.isfinite(one.load) and math.isfinite(other.load)):
        return None
    slope = (other.load - one.load) / (other.value - one.value)
    return one.value + (1 - one.load) / slope if slope > 0 else None


def _crossing_of_power(start: Point, one: Point, other: Point) -> float | None:
    """The same for a need that grows as a power of the knob, as attention's does with length."""
    rise, further, room = one.load - start.load, other.load - start.load, 1 - start.load
    if not 0 < room < rise < further < math.inf:
        return None
    power = math.log(further / rise) / math.log(other.value / one.value)
    return float(one.value * (room / rise) ** (1 / power)) if power > 1 else None


def suitable(value: int, whole: int | None) -> int | None:
    """A value a little below: a divisor of `whole`, or without one, a multiple of a power of two."""
    if whole:
        return next((near for near in range(min(value, whole), value // 2, -1) if whole % near == 0), None)
    step = 1 << max(0, value.bit_length() - 4)
    return value // step * step
