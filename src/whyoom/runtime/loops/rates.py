"""Which of a loop's numbers move steadily, and how fast."""

import math
from collections import Counter
from fractions import Fraction
from typing import Any

from whyoom.runtime.loops.lanes import Lane
from whyoom.runtime.loops.paces import JITTER, Pace, Reset, Window, matters
from whyoom.runtime.loops.survey import Kind, Path

NOISY = 4  # ordinary iterations that it takes to trust a mean
_LARGEST_COUNTER = 1e15  # beyond lie clocks and addresses


class Rates:
    def __init__(self) -> None:
        self.erratic: set[Path] = set()  # they have gone the other way, with no rare event to explain that
        self._trends: Counter[Path] = Counter()  # how much more often each has gone up than down
        self._times: Counter[Path] = Counter()  # that each has moved
        self._resets: set[Path] = set()

    def add(self, path: Path, by: Any) -> bool:
        """True if it has gone the other way."""
        if is_reset := bool(by * self._trends[path] < 0):
            self._resets.add(path)
        self._times[path] += 1
        self._trends[path] += 1 if by > 0 else -1
        return is_reset

    def turns_back(self, path: Path, by: Any) -> bool:
        """After it has clearly gone one way."""
        return bool(by * self._trends[path] < -2 * abs(by))

    def is_new_operand(self, path: Path) -> bool:
        return isinstance(path[0], Lane) and self._times[path] < 2

    def has_reset(self, path: Path) -> bool:
        return path in self._resets

    def wanders(self, lane: Lane) -> bool:
        """Whether an operand goes down about as often as up, as no counter does."""
        paths = [(lane, at) for at in range(len(lane.args))]
        return any(self._times[each] > 8 and 3 * abs(self._trends[each]) < self._times[each] for each in paths)

    def learn(self, windows: list[Window], shorter: list[Pace], all_windows: list[Window]) -> Pace | None:
        last = windows[-1]
        if last.end.news != last.start.news and not shorter:
            return None
        pace = Pace(Fraction(sum(each.turns for each in windows), len(windows)), windows)
        is_settled, means = all(each.end.news == each.start.news for each in windows), {}
        is_costly = len(windows) == 2  # so the small changes that come with each batch's size are not waited out
        if not is_settled and last.end.level > last.start.level + JITTER * is_costly and not pace.rise:
            return None
        absorbs = pace.absorbs
        for path in set().union(*(each.moves for each in windows)):
            moves = [each.moves.get(path, 0) for each in windows]
            if path in self.erratic or Reset(path) in absorbs:
                continue
            if (rate := _borrowed(path, moves, pace, shorter)) is not None:
                pace.rates[path] = rate
            elif all(math.isclose(each, moves[0], rel_tol=1e-6) for each in moves):
                pace.rates[path] = moves[0]
            elif not shorter and moves[-1] and type(moves[-1]) is int and self._has_just_begun(path, windows):
                is_size = isinstance(path[0], Lane) and path[0].has_many_limits and is_settled and moves[-1] != 1
                if not (is_size or (isinstance(path[0], Lane) and is_costly and moves[-1] < -1)):
                    return None  # it has only just begun to move
            elif not is_settled and moves[-1] and not moves[0] and (not shorter or path[1] is Kind.LENGTH):
                return None
            elif all(type(each) is int and 0 < each < _LARGEST_COUNTER for each in moves):
                if moves[-1] > 1.3 * moves[-2] and last.height > 1.1 * windows[-2].height > 0 and shorter:
                    return None  # a size that doubles, which only real iterations can follow
                means[path] = [each.moves.get(path, 0) for each in all_windows]
        if any(isinstance(path[0], Lane) and not self.has_reset(path) for path in means):
            if len(all_windows) < NOISY and not shorter:
                return None
        else:  # nothing waits for them, and a number may rise a few times by chance
            means = {path: moves for path, moves in means.items() if path[1] is Kind.LENGTH}
        for path, moves in means.items():
            if not self.has_reset(path) or path[1] is Kind.LENGTH:
                pace.rates[path] = Fraction(sum(moves), len(moves))
                pace.inexact.add(path)
        return pace

    def _has_just_begun(self, path: Path, windows: list[Window]) -> bool:
        """A comparison or a list may be this epoch's or episode's own, and the first window be of another."""
        is_apart = windows[-1].end.begun - windows[0].start.begun != len(windows)
        if is_apart and matters(path) and path not in windows[0].moves:
            return True
        # Where each iteration has numbers of its own, such as its episodes' lengths, waiting for them has no end.
        is_own = not isinstance(path[0], Lane) and all(self._has_novelties(each) for each in windows[:-1])
        return self._times[path] < len(windows) and not is_own

    def _has_novelties(self, window: Window) -> bool:
        """Numbers that moved in it, and neither before nor since."""
        return any(self._times[path] == 1 and type(by) is int for path, by in window.moves.items())


def _borrowed(path: Path, moves: list[Any], pace: Pace, shorter: list[Pace]) -> Any:
    """A counter of every third iteration shows 3, 3 and 4 in windows of ten, but its rate is known exactly."""
    for other in shorter:
        if (rate := other.rates.get(path)) and path not in other.inexact and other.is_regular:
            slack = abs(rate) if other.period > 1 else abs(rate) * 1e-3
            may_be_new = isinstance(path[0], Lane) or path[1] is Kind.LEFT
            whole = [
                (by, each)
                for by, each in zip(moves, pace.windows, strict=True)
                if Reset(path) not in each.events and (path in each.start.totals or not may_be_new)
            ]  # a comparison or an iterator that was first met within a window shows only part of its moves
            if all(abs(by - rate * each.turns / other.period) < slack for by, each in whole):
                if pace.is_regular:
                    pace.step = math.lcm(pace.step, int(other.period) // math.gcd(int(other.period), int(pace.period)))
                return rate * pace.period / other.period
    return None
