"""How a loop's numbers move: from one ordinary iteration to the next, and from one rare event to its next."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from whyoom.runtime.loops.lanes import PERIODS, Lane, now
from whyoom.runtime.loops.survey import Kind, Path

Event = Any  # a lane that fires, the path of a length that changes, a path with WRAP, or LEVEL
WRAP = "wrap"
LEVEL = "level"  # what the card holds between iterations has risen
_IRREGULAR, _NOISY = 5, 4  # windows that it takes to trust a mean
_SURELY_SMALL = 1 << 20  # a rise that two windows may vouch for
_JITTER = 4096  # bytes
_LARGEST_COUNTER = 1e15  # beyond lie clocks and addresses


class _Reset(NamedTuple):
    """The event of a number's going the other way, as a ring's index does."""

    path: Path


class Mark(NamedTuple):
    """The moment between two iterations."""

    totals: dict[Path, Any]  # by how much each number has moved so far
    begun: int  # iterations
    skipped: int  # of those
    turn: int
    stage: int
    news: int
    level: int
    block: int
    position: int  # in the tally of operators
    sites: int  # of comparisons that were met, and of code that may hold more


class Window(NamedTuple):
    start: Mark
    end: Mark
    moves: dict[Path, Any]
    events: frozenset[Event]
    height: int  # of its last iteration's peak, above the level

    @property
    def turns(self) -> int:
        return self.end.begun - self.start.begun


@dataclass
class Pace:
    """What happens in each of some like windows."""

    period: Fraction  # in iterations
    windows: list[Window]
    rates: dict[Path, Any] = field(default_factory=dict)
    inexact: set[Path] = field(default_factory=set)  # those rates that are means
    share: float = 1  # of its windows' rise, that others have
    step: int = 1  # a leap is a multiple of so many windows, which keeps shorter periods in step

    @cached_property
    def absorbs(self) -> frozenset[Event]:
        return frozenset.intersection(*(each.events for each in self.windows))

    @property
    def rise(self) -> float:
        rises = [each.end.level - each.start.level for each in self.windows]
        return self.share * sum(rises) / len(rises) if min(rises) > 0 else 0

    @property
    def is_uneven(self) -> bool:
        """Whether its windows keep different amounts, as episodes do."""
        rises = [each.end.level - each.start.level for each in self.windows]
        return max(rises) > 1.1 * min(rises) > 0 or (min(rises) > 0 and not self.is_regular)

    def scaled(self, rise: float) -> "Pace":
        """To a mean that is better known than from its few windows."""
        share = rise / self.rise
        rates = dict(self.rates)
        for path in (each for each in self.inexact if each[1] is Kind.LENGTH):
            rates[path] = Fraction(share) * sum(each.moves[path] for each in self.windows) / len(self.windows)
        return replace(self, rates=rates, share=share)

    @property
    def is_regular(self) -> bool:
        return len({each.turns for each in self.windows}) == 1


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
        self.recurrences: dict[Event, _Recurrence] = {}
        self.is_heavy = False  # its iterations cost so much that few can be run
        self._quiet: deque[Window] = deque(maxlen=_NOISY)  # iterations in which nothing rare happened
        self._trends: dict[Path, int] = {}  # how much more often each has gone up than down
        self._times: Counter[Path] = Counter()  # that each has moved
        self._erratic: set[Path] = set()  # they have gone the other way, with no rare event to explain that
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
        if last_rare and any(by * self._trends.get(path, 0) < -2 * abs(by) for path, by in moves.items()):
            is_quiet = False  # an operand shows a reset one iteration late
            is_ordinary &= self.is_heavy and all(self.is_familiar(each, 2) for each in last_rare)
        self._before, self._unquiet = events, (self._unquiet + 1) * bool(rare)
        for path, by in moves.items():
            self.totals[path] = self.totals.get(path, 0) + by
            if by * (trend := self._trends.get(path, 0)) < 0:
                self._happened[_Reset(path)] = end.turn
                is_counter = isinstance(path[0], Lane) and path[0].is_paced and self.wraps(path, by)
                self._erratic |= {path} if is_quiet and not is_counter else set()
            self._times[path] += 1
            self._trends[path] = trend + (1 if by > 0 else -1)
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
        if len(quiet) < min(least, 2) or not (base := self._learn(quiet[-least:], [], quiet)):
            return []
        if len(base.windows) < 3 and base.rise > _SURELY_SMALL:  # which may be chance
            return self.paces(3) if least < 3 else []
        found.append(base)
        self._enter_stage(base)
        recurring = self._recurring()
        self._learned = {key: self._learned[key] for key in recurring if key in self._learned}
        for key, windows in sorted(recurring.items(), key=lambda each: each[1][-1].turns):
            if self._learned.get(key) is None:
                self._learned[key] = self._learn(windows, found, windows)
            pace = self._learned[key]
            if pace and _agrees(pace, base) and _adds(pace, found) and not self._is_out_of_step(pace, found):
                found.append(pace)
        return found[::-1] if len(quiet) >= least else found[:0:-1]

    def wraps(self, path: Path, by: Any) -> bool:
        """Whether a count that went steadily one way has begun anew, as one does at the end of an epoch."""
        steps = [each.moves.get(path, 0) for each in self._quiet][-3:]
        is_steady = type(by) is int and len(steps) > 1 and len(set(steps)) == 1 and path not in self._erratic
        return is_steady and by * steps[0] < 0 and abs(by) > 2 * abs(steps[0])

    def has_reset(self, path: Path) -> bool:
        return _Reset(path) in self._happened

    def wanders(self, lane: Lane) -> bool:
        """Whether an operand goes down about as often as up, as no counter does."""
        paths = [(lane, at) for at in range(len(lane.args))]
        return any(self._times[each] > 8 and 3 * abs(self._trends[each]) < self._times[each] for each in paths)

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
        waits = any(by > 0 and _may_turn(path, last.moves) and not self.has_reset(path) for path, by in own)
        return (
            not waits
            and last.end.level <= last.start.level + _JITTER * self.is_heavy
            and last.start.stage >= self._first_stage
        )

    def is_familiar(self, event: Event, times: int = 5) -> bool:
        return event in self.recurrences and self.recurrences[event].count >= times

    def _enter_stage(self, base: Pace) -> None:
        """If ordinary iterations are as they were, one visit to each rare event is enough for a new stage."""
        outline = frozenset(path for path in base.rates if path[1] is Kind.LENGTH), base.rise // _JITTER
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
        return rising - self._erratic - self._quiet[-1].moves.keys()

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

    def _has_just_begun(self, path: Path, windows: list[Window]) -> bool:
        """A comparison or a list may be this epoch's or episode's own, and the first window be of another."""
        is_apart = windows[-1].end.begun - windows[0].start.begun != len(windows)
        if is_apart and _matters(path) and path not in windows[0].moves:
            return True
        # Where each iteration has numbers of its own, such as its episodes' lengths, waiting for them has no end.
        is_own = not isinstance(path[0], Lane) and all(self._has_novelties(each) for each in windows[:-1])
        return self._times[path] < len(windows) and not is_own

    def _has_novelties(self, window: Window) -> bool:
        """Numbers that moved in it, and neither before nor since."""
        return any(self._times[path] == 1 and type(by) is int for path, by in window.moves.items())

    def _is_out_of_step(self, pace: Pace, shorter: list[Pace]) -> bool:
        """Whether an event with a period of its own fell equally often in each window by chance."""
        for event in pace.absorbs.difference(*(each.absorbs for each in shorter)) if pace.is_regular else ():
            spacings = {each.turns for each in self._recurrence(event).windows} if _is_counted(event) else set()
            if len(spacings) == 1 and 4 * min(spacings) > pace.period and pace.period % min(spacings):
                return True
        return False

    def _learn(self, windows: list[Window], shorter: list[Pace], all_windows: list[Window]) -> Pace | None:
        last = windows[-1]
        if last.end.news != last.start.news and not shorter:
            return None
        pace = Pace(Fraction(sum(each.turns for each in windows), len(windows)), windows)
        is_settled, means = all(each.end.news == each.start.news for each in windows), {}
        is_costly = len(windows) == 2  # so the small changes that come with each batch's size are not waited out
        if not is_settled and last.end.level > last.start.level + _JITTER * is_costly and not pace.rise:
            return None
        absorbs = pace.absorbs
        for path in set().union(*(each.moves for each in windows)):
            moves = [each.moves.get(path, 0) for each in windows]
            if path in self._erratic or _Reset(path) in absorbs:
                continue
            if (rate := _borrowed(path, moves, pace, shorter)) is not None:
                pace.rates[path] = rate
            elif all(math.isclose(each, moves[0], rel_tol=1e-6) for each in moves):
                pace.rates[path] = moves[0]
            elif not shorter and moves[-1] and type(moves[-1]) is int and self._has_just_begun(path, windows):
                if not (isinstance(path[0], Lane) and (path[0].has_many_limits or (is_costly and moves[-1] < -1))):
                    return None  # it has only just begun to move
            elif not is_settled and moves[-1] and not moves[0] and (not shorter or path[1] is Kind.LENGTH):
                return None
            elif all(type(each) is int and 0 < each < _LARGEST_COUNTER for each in moves):
                if moves[-1] > 1.3 * moves[-2] and last.height > 1.1 * windows[-2].height > 0 and shorter:
                    return None  # a size that doubles, which only real iterations can follow
                means[path] = [each.moves.get(path, 0) for each in all_windows]
        if any(isinstance(path[0], Lane) and not self.has_reset(path) for path in means):
            if len(all_windows) < _NOISY and not shorter:
                return None
        else:  # nothing waits for them, and a number may rise a few times by chance
            means = {path: moves for path, moves in means.items() if path[1] is Kind.LENGTH}
        for path, moves in means.items():
            if not self.has_reset(path) or path[1] is Kind.LENGTH:
                pace.rates[path] = Fraction(sum(moves), len(moves))
                pace.inexact.add(path)
        return pace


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


def _borrowed(path: Path, moves: list[Any], pace: Pace, shorter: list[Pace]) -> Any:
    """A counter of every third iteration shows 3, 3 and 4 in windows of ten, but its rate is known exactly."""
    for other in shorter:
        if (rate := other.rates.get(path)) and path not in other.inexact and other.is_regular:
            slack = abs(rate) if other.period > 1 else abs(rate) * 1e-3
            may_be_new = isinstance(path[0], Lane) or path[1] is Kind.LEFT
            whole = [
                (by, each)
                for by, each in zip(moves, pace.windows, strict=True)
                if _Reset(path) not in each.events and (path in each.start.totals or not may_be_new)
            ]  # a comparison or an iterator that was first met within a window shows only part of its moves
            if all(abs(by - rate * each.turns / other.period) < slack for by, each in whole):
                if pace.is_regular:
                    pace.step = math.lcm(pace.step, int(other.period) // math.gcd(int(other.period), int(pace.period)))
                return rate * pace.period / other.period
    return None


def _adds(pace: Pace, shorter: list[Pace]) -> bool:
    """Whether it passes a stop that shorter ones cannot, or shows a move that they lack and that matters."""
    events, rates = pace.absorbs.difference(*(each.absorbs for each in shorter)), set(pace.rates)
    rates.difference_update(*(each.rates for each in shorter))
    stops = any(each.is_paced if isinstance(each, Lane) else type(each) is tuple for each in events)
    matters = any(map(_matters, rates))
    return stops or matters or pace.rise / pace.period > 1.05 * max(each.rise / each.period for each in shorter)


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
    return event.is_paced if isinstance(event, Lane) else bool(event[-1] == WRAP)


def _matters(path: Path) -> bool:
    return isinstance(path[0], Lane) or path[1] is Kind.LENGTH


def _agrees(pace: Pace, base: Pace) -> bool:
    """False if ordinary iterations have changed since it was measured, or milestones fell in each window by chance."""
    if any(isinstance(each, Lane) and each.is_formula and type(each.side) is bool for each in pace.absorbs):
        return False
    known = pace.windows[-1].start.totals.keys() | pace.rates.keys()
    is_new = any(path not in known and _matters(path) for path in base.rates)
    has_stopped = any(
        by >= pace.period and path not in base.windows[-1].moves and path[1] is Kind.LENGTH and by == pace.period
        for path, by in pace.rates.items()
    )
    return not is_new and not has_stopped
