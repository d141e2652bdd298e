"""Which iterations of a loop are ordinary, how its rare events recur, and so which paces can be trusted."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from whyoom.runtime.loops.lanes import PERIODS, Lane, now
from whyoom.runtime.loops.paces import JITTER, LEVEL, WRAP, Event, Mark, Pace, Reset, Window, matters
from whyoom.runtime.loops.rates import NOISY, Rates
from whyoom.runtime.loops.survey import Kind, Path

_IRREGULAR = 5  # windows that it takes to trust a mean
_SURELY_SMALL = 1 << 20  # a rise that two windows may vouch for


@dataclass
class _Recurrence:
    last: Mark | None = None
    windows: deque[Window] = field(default_factory=lambda: deque(maxlen=_IRREGULAR))
    first: Mark | None = None  # before it first came, if that cost no more than an ordinary iteration
    count: int = 0
    is_current: bool = False  # it has happened in this run, so that its operands are this run's

    @property
    def is_noise(self) -> bool:
        spacings = [each.turns for each in self.windows]
        return len(spacings) > 2 and len(set(spacings)) > 1 and min(spacings) < 8


class Rhythm:
    """Of one loop, over all its runs."""

    def __init__(self) -> None:
        self.totals: dict[Path, Any] = {}
        self.rates = Rates()
        self.recurrences: dict[Event, _Recurrence] = {}
        self.is_heavy = False  # its iterations cost so much that few can be run
        self._quiet: deque[Window] = deque(maxlen=NOISY)  # iterations in which nothing rare happened
        self._happened: dict[Event, int] = {}
        self._before: set[Event] = set()
        self._unquiet = self._stage = self._first_stage = 0  # the last, of those whose rare events still count
        self._rare: set[Event] = set()  # in the last iteration
        self._outline: object = None  # of an ordinary iteration
        self._last_turn = self._restarted = 0
        self._heights = 0, 0  # the range of ordinary iterations
        self._learned: dict[tuple[int, ...], Pace | None] = {}

    def restart(self) -> None:
        """A new run, in which every counter may begin anew."""
        if self._quiet and self._quiet[-1].end.turn == self._last_turn:
            self._quiet.pop()  # in a run's last iteration, an iterator that reads ahead stands still
        self._restarted = self._last_turn
        for each in self.recurrences.values():
            each.last, each.is_current = None, False

    def leapt(self, moves: dict[Path, Any], pace: Pace) -> None:
        for path, by in moves.items():
            self.totals[path] = self.totals.get(path, 0) + by
        for event in pace.absorbs:
            self._happened[event] = now.turn
            if each := self.recurrences.get(event):
                each.last = None

    def add(
        self,
        start: Mark,
        end: Mark,
        moves: dict[Path, Any],
        events: set[Event],
        chance: set[Event],
        height: int,
        is_odd: bool,
    ) -> bool:
        """A real iteration, whose `end` has no totals yet. True if it was ordinary."""
        rare = {each for each in events - self._before - chance if not self._recurrence(each).is_noise}
        is_quiet = not is_odd and (not rare or self._unquiet > 12)
        last_rare, self._rare = self._rare, rare
        is_ordinary = is_quiet
        if last_rare and any(self.rates.turns_back(path, by) for path, by in moves.items()):
            is_quiet = False  # an operand shows a reset one iteration late
            is_ordinary &= self.is_heavy and all(self.is_familiar(each, 2) for each in last_rare)
        self._before, self._unquiet = events, (self._unquiet + 1) * bool(rare)
        for path, by in moves.items():
            self.totals[path] = self.totals.get(path, 0) + by
            if self.rates.add(path, by):
                self._happened[Reset(path)] = end.turn
                is_counter = isinstance(path[0], Lane) and path[0].is_paced and self.wraps(path, by)
                self.rates.erratic |= {path} if is_quiet and not is_counter else set()
        end.totals.update(self.totals)
        self._last_turn = end.turn
        self._happened |= dict.fromkeys(events, end.turn)
        if is_quiet:
            if self._quiet and self._quiet[-1].end.turn <= self._restarted and self._newly_rising(moves):
                self._quiet.clear()  # this run is not like the last
            self._quiet.append(Window(start, end, moves, frozenset(events), height))
        for event in events:
            each = self._recurrence(event)
            if LEVEL in events and each.windows and each.windows[0].start.stage != end.stage:
                each.windows.clear()  # it may have begun to keep something
            if (last := each.last) is not None:
                each.windows.append(self._window(last, end, height))
            each.first = start if not each.count and self._is_slight(start, end, height) else None
            each.last, each.count, each.is_current = end, each.count + 1, True
        return is_ordinary

    def is_as_before(
        self, start: Mark, end: Mark, moves: dict[Path, Any], met: set[Path], events: set[Event], lanes: set[Lane]
    ) -> bool:
        """Whether an iteration was like the last run's, though it `met` numbers which that run had left behind.

        Only the `lanes` that this run has come to have its own operands.
        """
        if not self._quiet or events - self._quiet[-1].events or end.news != start.news or end.level > start.level:
            return False
        is_current = all(each in lanes for each, _ in self._quiet[-1].moves if isinstance(each, Lane) and each.is_paced)
        return is_current and self._newly_rising(moves) <= met

    def paces(self, least: int) -> list[Pace]:
        """Those that can be trusted, the longest first. `least` ordinary iterations must agree."""
        found: list[Pace] = []
        quiet = [each for each in self._quiet if each.start.stage == now.stage]
        if len(quiet) < min(least, 2) or not (base := self.rates.learn(quiet[-least:], [], quiet)):
            return []
        if len(base.windows) < 3 and base.rise > _SURELY_SMALL:  # which may be chance
            return self.paces(3) if least < 3 else []
        found.append(base)
        self._enter_stage(base)
        recurring = self._recurring()
        self._learned = {key: self._learned[key] for key in recurring if key in self._learned}
        for key, windows in sorted(recurring.items(), key=lambda each: each[1][-1].turns):
            if self._learned.get(key) is None:
                self._learned[key] = self.rates.learn(windows, found, windows)
            pace = self._learned[key]
            if pace and _agrees(pace, base) and _adds(pace, found) and not self._is_out_of_step(pace, found):
                found.append(pace)
        return found[::-1] if len(quiet) >= least else found[:0:-1]

    def wraps(self, path: Path, by: Any) -> bool:
        """Whether a count that went steadily one way has begun anew, as one does at the end of an epoch."""
        steps = [each.moves.get(path, 0) for each in self._quiet][-3:]
        is_steady = type(by) is int and len(steps) > 1 and len(set(steps)) == 1 and path not in self.rates.erratic
        return is_steady and by * steps[0] < 0 and abs(by) > 2 * abs(steps[0])

    def is_idle(self, event: Event, pace: Pace, *, in_any_run: bool) -> bool:
        """Whether it has come again in this stage, kept nothing, and brought no comparison nearer to its first turn."""
        each = self.recurrences.get(event)
        if each is None or pace.rise or not (each.is_current or in_any_run):
            return False
        if each.windows:
            last = each.windows[-1]
        elif each.first and self._quiet and self._quiet[-1].start.turn > each.first.turn:
            last = self._window(each.first, self._quiet[-1].end, 0)
        else:
            return False
        if last.turns == 1:
            return False
        own = ((path, by) for path, by in last.moves.items() if path not in pace.rates and type(by) is int)
        waits = any(by > 0 and _may_turn(path, last.moves) and not self.rates.has_reset(path) for path, by in own)
        return (
            not waits
            and last.end.level <= last.start.level + JITTER * self.is_heavy
            and last.start.stage >= self._first_stage
        )

    def is_familiar(self, event: Event, times: int = 5) -> bool:
        return event in self.recurrences and self.recurrences[event].count >= times

    def _enter_stage(self, base: Pace) -> None:
        """If ordinary iterations are as they were, one visit to each rare event is enough for a new stage."""
        outline = frozenset(path for path in base.rates if path[1] is Kind.LENGTH), base.rise // JITTER
        height, (low, high) = base.windows[-1].height, self._heights
        if self._stage == now.stage:
            seen = [each.height for each in base.windows] + [low, high] * bool(high)
            low, high = min(seen), max(seen)
        else:
            for each in self.recurrences.values():
                each.is_current = each.last is not None and each.last.stage == now.stage
            if outline != self._outline or not 0.95 * low <= height <= 1.05 * high:
                self._first_stage, low, high = now.stage, height, height
        self._stage, self._outline, self._heights = now.stage, outline, (low, high)

    def _is_slight(self, start: Mark, end: Mark, height: int) -> bool:
        """As a line in a log is. With no new comparison in it, nothing can make a second time differ."""
        if not self._quiet or end.sites != start.sites:
            return False
        usual = self._quiet[-1]
        is_low = height <= max(each.height for each in self._quiet)
        return is_low and end.block - start.block <= 1.05 * (usual.end.block - usual.start.block)

    def _newly_rising(self, moves: dict[Path, Any]) -> set[Path]:
        rising = {path for path, by in moves.items() if type(by) is int and by > 0}
        return rising - self.rates.erratic - self._quiet[-1].moves.keys()

    def _recurrence(self, event: Event) -> _Recurrence:
        return self.recurrences.get(event) or self.recurrences.setdefault(event, _Recurrence())

    def _window(self, start: Mark, end: Mark, height: int) -> Window:
        if end.begun - start.begun == 1:
            return Window(start, end, {}, frozenset(), height)  # worked out only if a longer one is beside it
        return Window(start, end, _moves(start, end), self._since(start), height)

    def _since(self, start: Mark) -> frozenset[Event]:
        return frozenset(event for event, turn in self._happened.items() if turn > start.turn)

    def _recurring(self) -> dict[tuple[int, ...], list[Window]]:
        found = {}
        for event, each in self.recurrences.items():
            if self.is_heavy and each.is_noise and event != LEVEL and not _is_counted(event):
                continue  # it follows the data
            windows = [window for window in each.windows if window.start.stage >= self._first_stage]
            if each.is_current and (windows := _telling(windows)):
                found[tuple(window.end.turn for window in windows)] = [
                    window if window.events else window._replace(moves=_moves(*window[:2]), events=frozenset([event]))
                    for window in windows
                ]
        return found

    def _is_out_of_step(self, pace: Pace, shorter: list[Pace]) -> bool:
        """Whether an event with a period of its own fell equally often in each window by chance."""
        for event in pace.absorbs.difference(*(each.absorbs for each in shorter)) if pace.is_regular else ():
            spacings = {each.turns for each in self._recurrence(event).windows} if _is_counted(event) else set()
            if len(spacings) == 1 and 4 * min(spacings) > pace.period and pace.period % min(spacings):
                return True
        return False


def _moves(start: Mark, end: Mark) -> dict[Path, Any]:
    return {path: by for path, total in end.totals.items() if (by := total - start.totals.get(path, 0))}


def _telling(windows: list[Window]) -> list[Window]:
    """Those of an event's windows that show its pace, if they are enough."""
    spacings = [each.turns for each in windows]
    if len(windows) < 2 or (most := max(spacings)) == 1:
        return []
    if len(set(spacings[-3:])) == 1:
        return windows[-2:] if spacings[-1] > 1 else []
    least, has_leaps = min(spacings), windows[-1].end.skipped != windows[0].start.skipped
    if (spacings == sorted(spacings) and most > 3 * least) or (has_leaps and most > 8 * least):
        return []  # ever rarer, or a leap has passed over some
    return windows if len(windows) >= (3 if most - least == 1 or least > 32 else _IRREGULAR) else []


def _adds(pace: Pace, shorter: list[Pace]) -> bool:
    """Whether it passes a stop that shorter ones cannot, or shows a move that they lack and that matters."""
    events, rates = pace.absorbs.difference(*(each.absorbs for each in shorter)), set(pace.rates)
    rates.difference_update(*(each.rates for each in shorter))
    stops = any(each.is_paced if isinstance(each, Lane) else type(each) is tuple for each in events)
    is_faster = pace.rise / pace.period > 1.05 * max(each.rise / each.period for each in shorter)
    return stops or any(map(matters, rates)) or is_faster


def _may_turn(path: Path, moves: dict[Path, Any]) -> bool:
    """For the first time, if this operand goes on rising."""
    lane, at = path
    if not isinstance(lane, Lane) or lane.fired >= 0:
        return False
    if lane.is_formula or lane.apply in PERIODS:
        return True
    return bool(lane.args[at] < lane.args[1 - at] and moves[path] > moves.get((lane, 1 - at), 0))


def _is_counted(event: Event) -> bool:
    """Whether a counter brings it about."""
    return event.is_paced if isinstance(event, Lane) else event[-1] in (WRAP, Kind.LEFT)


def _agrees(pace: Pace, base: Pace) -> bool:
    """False if ordinary iterations have changed since it was measured, or milestones fell in each window by chance."""
    if any(isinstance(each, Lane) and each.is_formula and type(each.side) is bool for each in pace.absorbs):
        return False
    known = pace.windows[-1].start.totals.keys() | pace.rates.keys()
    is_new = any(path not in known and matters(path) for path in base.rates)
    has_stopped = any(
        by >= pace.period and path not in base.windows[-1].moves and path[1] is Kind.LENGTH and by == pace.period
        for path, by in pace.rates.items()
    )
    return not is_new and not has_stopped
