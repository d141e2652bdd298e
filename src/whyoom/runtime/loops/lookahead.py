"""Goes through a run's coming iterations dry, up to the next that is worth running for real."""

import functools
import math
from collections import Counter
from types import FrameType
from typing import Any, NamedTuple

from whyoom.core.units import MIB
from whyoom.runtime.loops import gauge, items, peers
from whyoom.runtime.loops.dry import statements
from whyoom.runtime.loops.dry.journal import ABSENT, Journal
from whyoom.runtime.loops.dry.leaps import Leaper
from whyoom.runtime.loops.dry.scout import Frame, Scout, on_device
from whyoom.runtime.loops.dry.statements import BREAK, DONE, RETURN
from whyoom.runtime.loops.growth import Growth
from whyoom.runtime.loops.novelty import Novelty, Path, Seen, scale_of
from whyoom.runtime.loops.source import file_of
from whyoom.runtime.process import frames

HORIZON = 1_000_000  # iterations, for a loop whose end is not known
FAULT = 5

_BATCHES = 4  # that a budget is spent in, at least: each may have to be gone through twice
_IRREGULAR = 8  # times the budget, where items, tables or random numbers may bring anything at any iteration
_LONGEST_STRETCH, _STRETCH_COST = 16, 500
_CAREFUL = 8
_RARE_STOPS, _FEW_STOPS = 200, 6
_IDLE_STOPS = 3  # times the budget
_LEAST_ALLOWANCE = 400


class Next(NamedTuple):
    """What the coming iteration will do."""

    seen: Seen
    signal: int | None
    fault: int | None
    flips: dict[str, tuple[bool, int]]
    choices: dict[str, bool]


class Lookahead:
    def __init__(
        self,
        key: str,
        frame: Frame,
        source: items.Source | None,
        novelty: Novelty,
        growth: Growth,
        budget: int,
        *,
        stays: bool = False,
    ) -> None:
        compiled = statements.own_loop(key, tuple(frame.cells))
        if compiled is None:
            raise LookupError("no source")
        self._head, self._body = compiled
        self._key, self._frame, self._source, self._novelty, self._growth = key, frame, source, novelty, growth
        self.scout: Scout = frame.scout
        self._budget = budget  # statements for going through every iteration, and as many again between leaps
        self._leaper = Leaper(self.scout, _LONGEST_STRETCH, _RARE_STOPS, frame.result)
        self._batch = 4  # iterations that are gone through before they are made to last
        self._cost = 0.0  # of one, in statements
        self._counts: Counter[Path] = Counter()
        self._refusals = 0
        self._sampled: set[Path] = set()
        self._ended, self._stays = False, stays
        self.wants_flip: Any = lambda _: False
        self.samples = 4  # real iterations on a path that seems to leak
        self.skipped = 0
        self.is_piling = False  # by ways that dry iterations do not follow
        self.is_endless = False
        self.may_wait = False  # for real iterations to gather what dry ones cannot
        self.runs_last = True  # for real, since code after the loop reads what it leaves
        self.may_build = False  # skip iterations that make a model
        self.cause: Seen | None = None  # what the dry iteration did that was picked to be run
        self._target: int | None = None
        self.open_flips: set[str] = set()  # the conditions that it could not decide
        self._is_users = frames.owners[file_of(key)] == frames.USER
        for path in novelty.leaky:
            novelty.want(path, 2)

    def peek(self, *, is_real_next: bool = False) -> Next:
        """One dry iteration, which is undone."""
        scout = self.scout
        outer, turns, began = scout.journal, dict(scout.turns), scout.spent
        scout.journal, fallen = Journal(outer), dict(scout.fallen)
        if not self._cost:
            scout.allowance = max(_LEAST_ALLOWANCE, self._budget // (self._left or 200))
        try:
            signal = self._iterate()
        finally:
            new = [slot for slot in scout.journal.slots.values() if slot[3] is None or slot[3] is ABSENT]
            scout.journal.undo()
            scout.journal, scout.turns, scout.fallen = outer, turns, fallen
        if is_real_next:
            scout.examples = {key: each for each, key, *_ in new if id(each) not in scout.made} or scout.examples
        self._cost = self._cost or max(1, scout.spent - began)
        return Next(Seen(frozenset(scout.marks), scout.sizes), signal, scout.fault, scout.flips, scout.choices)

    def release(self) -> None:
        self.scout.made.clear()
        self.scout.passes.clear()
        self._leaper.release()

    def advance(self, real: FrameType, index: int, most: int, *, waits: bool, agrees: bool) -> None:
        """`most` is a horizon: it leaps past that only while some comparison is yet to turn."""
        start, self._most = self.skipped, most + self.skipped * (self._frame.result is not None)
        while self._go_on(real, index + self.skipped - start, waits=waits, agrees=agrees):
            known = self._source is not None and self._source.length is not None
            if self.skipped - start >= most and self._frame.result is not None:
                break
            if not known and self._frame.result is None and self.skipped >= most:
                self._leaper.distance(1)
                self.is_endless = not self._leaper.sees_turn or self.skipped > 1e11
                if self.is_endless:
                    break
        self.release()

    def _go_on(self, real: FrameType, index: int, *, waits: bool, agrees: bool) -> bool:
        """One batch. Whether the iteration after it is to be dry too."""
        scout, turns = self.scout, dict(self.scout.turns)
        scout.journal, scout.made = Journal(), {}
        scout.passes.clear()
        self._leaper.release()  # a list that it kept alive would look like a leak
        if self._frame.result is not None:
            scout.made[id(self._frame.result)] = self._frame.result
        self._counts = Counter()
        self._novelty.restart()
        try:
            count, target = (0, 0) if waits else self._scan()
            leaks = self._growth.leaks(scout, self._counts) if count else {}
            for path in leaks:
                if (more := self.samples - len(self._growth.sample(path))) > 0 and path not in self._sampled:
                    self._novelty.want(path, more)
                    self._sampled.add(path)
                    target = 0
            for path, times in self._counts.items():
                if lacking := self._growth.lacks(path):
                    self._novelty.want(path, lacking)
                    target = min(count if target is None else target, 2 * (lacking - 1) * count // times)
            self.is_piling = bool(leaks) if count else self.is_piling
            self._novelty.leaky |= set(leaks)
            if leaks and self.may_wait:
                target = 0
            insists = agrees or self._refusals > 2
            leap = self._distance(count) if target is None else 0
            if leap and not insists and not self._growth.can_settle(scout):  # a leap cannot be undone
                leap = 0
            stop, is_dry = (count, True) if target is None else (target, False)
            if agrees:
                stop, is_dry, leap = peers.least(self._key, (stop, is_dry, leap))
            if stop != self._target:
                self.open_flips = set()
            if stop < count or not is_dry:
                leap = 0
                self._wind_back(turns, stop)
            least = math.inf if leap and scout.draws else 0  # of the scale of what is skipped
            if leap:
                self._leaper.leap(leap - 1)
                landing = self.peek()
                least = max(least, scale_of(landing.seen.sizes))
                if landing.signal or self._novelty.is_larger(landing.seen):
                    leap -= 1
                else:  # one more, in which the script may trim what has grown
                    self._iterate()
                self._counts = Counter({path: times * (count + leap) / count for path, times in self._counts.items()})
            leaks = {path: leak for path, leak in leaks.items() if path in self._counts}
            is_settled = not stop or self._growth.settle(scout, leaks, self._counts, insists=insists or leap > 0)
        except BaseException:
            scout.journal.undo()
            raise
        if not is_settled:
            self._wind_back(turns, 0)
            self._refusals += 1
            self._novelty.forget()
        scout.journal, scout.made = Journal(), {}
        if not is_settled or not stop:
            return False
        for source in self._sources():
            source.forget_passed()
        scales = {path: max(least, self._novelty.scales.get(path, math.inf)) for path in self._counts}
        self._growth.carry(real, scales, index)
        self.skipped += stop + leap
        return is_dry

    @property
    def _left(self) -> int | None:
        return self._source.left if self._source else None

    def take_yielded(self) -> list[Any]:
        taken = list(self._frame.result)
        self._frame.result.clear()
        return taken

    def _sources(self) -> list[items.Source]:
        return [*self.scout.sources.values(), *filter(None, [self._source])]

    def _wind_back(self, turns: dict[str, int], count: int) -> None:
        """To the start of the batch, and then on by so many iterations."""
        scout = self.scout
        scout.journal.undo()
        scout.journal, scout.turns, self._counts = Journal(), dict(turns), Counter()
        scout.passes.clear()
        spent = scout.spent
        for _ in range(count):
            self._iterate()
            self._counts[self._novelty.path(frozenset(scout.marks))] += 1
        self._budget += scout.spent - spent

    def _is_dense(self) -> bool:
        return self.scout.spent < self._budget * (
            _IRREGULAR if self.scout.draws and self._is_users and not gauge.is_doomed() else 1
        )

    def _scan(self) -> tuple[int, int | None]:
        """How many iterations it went through, and the first of them that is to be run."""
        began, self._index, self._target, self.open_flips = self.scout.spent, 0, None, set()
        if not self.skipped:
            self._leaper.stretch = 2 ** max(1, int(math.log2(min(_LONGEST_STRETCH, 1 + _STRETCH_COST / self._cost))))
        stretch, length = self._leaper.stretch, 0.0
        # Rare steps are all looked at only while they may be adding to something.
        is_idle = self.scout.spent > _IDLE_STOPS * self._budget and self._growth.added < MIB
        self._leaper.rare_stops = _FEW_STOPS if is_idle else _RARE_STOPS
        if self._is_dense():
            length = min(self._batch, max(self._budget, self.scout.spent // 2) / _BATCHES / self._cost)
        else:
            self.scout.to_leap = HORIZON if self._left is None else self._left
        length = length if 0 < length < 2 * stretch and self._batch < 2 * stretch else max(2 * stretch, length)
        while self._index < length and self._target is None:
            self._leaper.watch(functools.partial(self._stretch, min(stretch, math.ceil(length))))
            if any(source.is_heavy for source in self._sources()):
                break
        count, target = self._index, self._target
        if count > 8:
            self._cost = max(1, (self.scout.spent - began) / count)
        if target is None:
            self._batch = min(4 * self._batch, 1 << 24)
            following = self.peek()
            self._ended = following.signal == DONE
            if self._ended:
                target = count - self.runs_last
            record = self._novelty.first_record(count - 1, None if following.signal else following.seen)
        else:
            record = self._novelty.first_record(count - 1, None if self._ended else self._last)
        if record and (target is None or record.iteration < target):
            self.cause = record.seen
            return count, record.iteration
        self.cause = None if target is None else self._last
        return count, target

    def _stretch(self, length: int) -> int:
        scout, novelty, first = self.scout, self._novelty, self._index
        sources = self._sources()
        while self._index < first + length:
            signal = self._iterate()
            self._last = seen = Seen(frozenset(scout.marks), scout.sizes)
            self._ended = signal in (DONE, BREAK, RETURN)
            if signal == DONE:
                self._target = max(0, self._index - self.runs_last)
                break
            path = novelty.path(seen.marks)
            if not self.runs_last:  # only other work on the GPU is of interest, and not how the loop ends
                seen, signal = seen._replace(marks=path), None if signal == BREAK and self._left == 0 else signal
            if (
                signal
                or (scout.builds and not self.may_build)
                or novelty.is_new(seen, path, self._index)
                or (scout.flips and self.wants_flip(scout.flips))
            ):
                self._target, self.open_flips = self._index, set(scout.flips)
                self._index += 1
                break
            self._counts[path] += 1
            self._index += 1
            if sources and any(source.is_heavy for source in sources):
                break
        return self._index - first

    def _distance(self, count: int) -> int:
        if not self.scout.to_leap or any(source.may_signal for source in self._sources()):
            return 0
        share = max(1 / 32, 24 * count * self._cost / self._budget)
        wanted, left = round(share * (self.skipped + count)), self._left
        if left is not None:
            wanted = max(wanted, round(left * count * self._cost / self._budget))
        if any(key[0] in on_device for _, key in self._novelty.records):  # a size is rising, perhaps to a peak
            wanted //= _CAREFUL
        leap = self._leaper.distance(wanted)
        if left is None and not self._leaper.sees_turn:
            leap = max(0, min(leap, self._most - self.skipped - count))
        if left is None and leap and self._source is not None:
            self._source.look_at(leap - 1, self.scout)
            return leap if self._left is None else min(leap, self._left)
        return leap if left is None else max(0, min(leap, left - count))

    def _iterate(self) -> int | None:
        scout, frame = self.scout, self._frame
        scout.marks, scout.sizes, scout.flips, scout.choices = set(), {}, {}, {}
        scout.fault, scout.builds = None, False
        scout.spent += 2
        try:
            if self._stays:
                pass
            elif self._source is not None:
                if (item := self._source.draw(scout, id(self._head))) is items.END:
                    return DONE
                self._head(frame, item)
            elif (goes_on := self._head(frame)) is False:
                return DONE
            elif goes_on is not True:
                scout.exits[self._key] = True, goes_on.rank
            signal = self._body(frame)
        except Exception:
            return FAULT
        return signal if signal in (BREAK, RETURN) else None
