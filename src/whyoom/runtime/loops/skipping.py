"""Adds the operators of skipped iterations to the tally: a skipped window costs what the real ones did."""

from whyoom.runtime.loops import turning
from whyoom.runtime.loops.lanes import Lane
from whyoom.runtime.loops.paces import Mark, Pace, Window
from whyoom.runtime.loops.rhythm import Rhythm
from whyoom.runtime.observe import tally


class Skipping:
    def __init__(self, rhythm: Rhythm) -> None:
        self._rhythm = rhythm
        self._swelling: tuple[Window, float] | None = None  # the last real iteration, and how many were skipped

    def leap(self, pace: Pace, far: float, *, swells: bool) -> None:
        """Before any number is moved."""
        turns, passed = float(far * pace.period), self._passed(pace, far)
        windows = [max(passed, key=lambda each: each.turns)] if passed else pace.windows
        if swells and pace.period == 1 and not passed:
            windows, self._swelling = windows[-1:], (windows[-1], turns)
        for each in windows:
            tally.repeat(each.start.position, each.end.position, turns / sum(each.turns for each in windows))

    def follow(self, start: Mark, end: Mark) -> None:
        """Where tensors grow, as a cache of keys does, half of a leap costs what the next like iteration does."""
        if self._swelling:
            before, turns = self._swelling
            if end.position - start.position == before.end.position - before.start.position:
                tally.repeat(before.start.position, before.end.position, -turns / 2)
                tally.repeat(start.position, end.position, turns / 2)
                self._swelling = None

    def _passed(self, pace: Pace, far: float) -> list[Window]:
        """From one time to the next, of each rarer event that is leapt for keeping no memory. It still takes time."""
        found = []
        for lane, each in self._rhythm.recurrences.items():
            if isinstance(lane, Lane) and not lane.is_formula and each.windows and each.windows[-1].turns > pace.period:
                rates = [pace.rates.get((lane, side), 0) for side in (0, 1)]
                if any(rates) and (until := turning.until_turn(lane, *rates)) is not None and until < far:
                    found.append(each.windows[-1])
        return found
