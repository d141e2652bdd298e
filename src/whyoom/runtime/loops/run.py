"""One run of a loop: it measures the real iterations, and decides when to skip ahead."""

import gc
import os
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from types import FrameType
from typing import Any, NamedTuple

import torch

from whyoom.core.capture import events
from whyoom.runtime.device import meter
from whyoom.runtime.loops import gauge, hooks, items, peers, source
from whyoom.runtime.loops.dry import calls, statements
from whyoom.runtime.loops.dry.scout import Frame, Scout, on_device, tolerated
from whyoom.runtime.loops.dry.statements import DONE
from whyoom.runtime.loops.dry.unknown import OUTCOME, SCORE
from whyoom.runtime.loops.growth import Growth, Iteration
from whyoom.runtime.loops.items import FULL
from whyoom.runtime.loops.lookahead import FAULT, HORIZON, Lookahead, Next
from whyoom.runtime.loops.novelty import Novelty, Path, scale_of
from whyoom.runtime.observe import sites
from whyoom.runtime.observe.activity import activity, progress
from whyoom.runtime.process import frames, session

# Work is counted in requests to the allocator, so that a run repeats exactly. 100,000 take a few seconds.
_CHEAP = 60_000  # a loop with less in all simply runs
_BRIEF = 2000  # and so does any one run with less
_SAMPLE, _SAMPLE_ITERATIONS = 3000, 128  # for which a loop is watched, the first time
_PATIENCE = 60_000  # for what only real iterations can show: an episode's end, sizes that dry ones cannot tell
_LONG_PATIENCE = 400_000  # where skipping would change a result
_QUIET = 300  # iterations with no new peak
_STATEMENTS = 200_000  # of dry iterations, for a loop's first run
_MODELS = 48  # iterations that each make a model
_NO_MODEL = 16 * 1024  # bytes that such iterations may keep, and still be skipped: a few losses
_FLIPS, _FRUITLESS = 16, 2  # times that a condition is taken the other way, and in a row with no new size


@dataclass
class _Loop:
    """What its runs have shown."""

    novelty: Novelty = field(default_factory=Novelty)
    work: int = 0
    shortened: int = 0  # runs
    models: list[int] = field(default_factory=list)  # the level after each real iteration that made modules
    is_open_ended: bool = False  # as an episode is: dry iterations cannot tell when it ends
    was_ended: bool = False
    ragged: list[int] | None = None  # the heights on a path where they vary in ways that dry iterations do not show
    heights: defaultdict[Path, list[int]] = field(default_factory=lambda: defaultdict(list))
    by_scale: dict[Path, dict[float, int]] = field(default_factory=dict)  # the highest of those
    base: int | None = None  # the level at which its paths were run
    asked: set[str] = field(default_factory=set)  # the conditions that real iterations were about to leave it by


@dataclass
class _Flip:
    times: int = 0
    gains: int = -1
    fruitless: int = 0


class _Mark(NamedTuple):
    """The counts as a real iteration begins."""

    level: int = 0
    requests: int = 0
    block: int = 0
    passes: int = 0
    updates: int = 0
    batches: int = 0
    shortenings: int = 0
    draws: int = 0
    shapes: int = 0


class _Active(threading.local):
    def __init__(self) -> None:
        self.runs: list[Run] = []


_loops: defaultdict[str, _Loop] = defaultdict(_Loop)
_flips: defaultdict[str, _Flip] = defaultdict(_Flip)
active = _Active()
_shortenings = 0


def begin(key: str, variables: Any, yields: bool) -> hooks.Plain:
    if activity.module is not None or activity.in_backward or activity.phase == "optimizer":
        return hooks.PLAIN
    return Run(key, variables, yields)


class Run(hooks.Plain):
    def __init__(self, key: str, variables: Any, yields: bool) -> None:
        self._key, self._variables, self._yields, self._loop = key, variables, yields, _loops[key]
        self._outer = active.runs[-1] if active.runs else None
        self._iterator: Iterator[Any] | None = None
        self._length: int | None = None
        self._source: items.Source | None = None
        self._ahead: Lookahead | None = None
        self._next: Next | None = None  # what the real iteration that is under way was expected to do
        self._first: list[Iteration] = []
        self._alike: list[tuple[Any, int]] = []  # the sizes and heights of the latest real iterations
        self._index = self._check_at = self._work = self._skipped = 0  # `_index` counts the iterations begun
        self._peak, self._before = gauge.Peak(), _Mark()
        self._trains = self._has_epochs = self._has_passes = self._is_fed = self._is_over = self._is_last = False
        self._forced: dict[str, int] = {}
        self._pinned: list[str] = []
        self._missed: Counter[frozenset[Any]] = Counter()  # how often dry iterations with these marks were not new
        self._yielded: Any = None
        self._faults = self._misses = self._first_skipped = self._first_block = 0
        self._was_new = self._next_was_seen = self._builds = self._peaked_early = False
        self._false = hooks.conditions[key].counts[0]

    def __enter__(self) -> "Run":
        if not self._yields:
            active.runs.append(self)
        gauge.peaks.add(self._peak)
        return self

    def __exit__(self, *_: object) -> None:
        if sys.is_finalizing():  # of a generator that was never finished
            return
        gauge.peaks.discard(self._peak)
        if self in active.runs:
            active.runs.remove(self)
        count = self._index - (self._is_over or hooks.conditions[self._key].counts[0] > self._false)
        total, runs = hooks.lengths.get(self._key, (0, 0))
        is_busy = count > 0 and meter.in_use() and gauge.read().requests > self._before.requests
        only_left = bool(self._work) and count == self._index and not is_busy  # as when `next` finds no more
        hooks.lengths[self._key] = total + count - only_left, runs + 1
        if count > 0:
            has_worked = self._work or is_busy
            hooks.idle_runs[self._key] = 0 if has_worked or self._ahead else hooks.idle_runs[self._key] + 1
        if self._ahead:
            self._finish(self._ahead, count)
        self._variables = self._iterator = self._source = self._ahead = self._yielded = self._outer = None

    def over(self, iterable: Any) -> Any:
        self._length = None if iterable is None else items.count_left(iterable)
        self._iterator = iter(hooks.drawn_ahead.get(id(iterable), iterable))
        return self

    def __iter__(self) -> "Run":
        return self

    def __next__(self) -> Any:
        if self.turn(1):
            try:
                return next(self._source or self._iterator)  # type: ignore[arg-type]
            except StopIteration:
                self._is_over = True
        raise StopIteration

    def turn(self, depth: int = 0) -> bool:
        """Before each iteration. False ends the loop."""
        if self._index >= self._check_at:
            try:
                self._is_over = self._is_last or not self._turn(sys._getframe(1 + depth))
            except Exception as error:  # it would surface in the script, as if that had raised it
                if os.environ.get("WHYOOM_DEBUG"):
                    raise
                self._check_at = sys.maxsize
                session.note(f"whyoom could not look ahead in a loop ({type(error).__name__}), and let it run.")
        self._index += 1
        return not self._is_over

    def yielding(self, item: Any) -> Any:
        if items.drawing.dry:
            self._yielded = item
        return item

    def flush(self) -> Iterator[Any]:
        """What the skipped iterations of a generator's loop would have yielded."""
        pending, self.pending, real, previous, filled = self.pending, (), self._yielded, None, None
        for item in pending:
            filled = filled if item is previous else items.filled_in(item, real)
            previous = item
            yield filled

    def leaves(self, key: str, value: object) -> bool:
        """A script that stops early on a simulated score is kept going."""
        if (outcome := bool(value)) and key not in self._loop.asked and self._may_be_kept_going():
            self._loop.asked.add(key)
            frame = self._dry_frame(sys._getframe(1))
            source_ = items.Source(iter(()), None) if self._iterator else None
            ahead = Lookahead(self._key, frame, source_, Novelty(), Growth("", [], {}), _STATEMENTS // 100, stays=True)
            ahead.peek(), ahead.peek()
            if frame.scout.exits.get(key, (False, 0))[1] >= SCORE.rank:
                self._pin(key, False)
                self._loop.asked.discard(key)
        return hooks.test(key, outcome)

    def excuses(self) -> bool:
        """Whether an error may come from a way that was forced."""
        if not self._forced or isinstance(sys.exc_info()[1], torch.cuda.OutOfMemoryError):
            return False
        for key, rank in self._forced.items():
            hooks.conditions[key].forced, _flips[key].times = None, _FLIPS
            text = f"A branch that hangs on a simulated value raised {type(sys.exc_info()[1]).__name__} when taken."
            session.doubt("branch", text, where=source.where(key), bound=None if rank >= SCORE.rank else 0, next=FULL)
        return True

    def _may_be_kept_going(self) -> bool:
        has_end = self._length is not None and self._index < self._length
        is_users = frames.owners[source.file_of(self._key)] == frames.USER
        trains = self._trains or gauge.tally.updates > self._before.updates
        return is_users and trains and not self._yields and (has_end or (self._outer is None and self._length is None))

    @property
    def _left(self) -> int | None:
        return None if self._length is None else self._length - self._index

    def _turn(self, frame: FrameType) -> bool:
        if not meter.in_use() and not self._yields:
            self._check_at = self._index + 1 + self._index // 8
            self._before = _Mark(passes=gauge.tally.passes, updates=gauge.tally.updates, batches=gauge.tally.batches)
            return True
        self._measure(frame)
        if self._ahead is None and not self._is_worth_shortening():
            self._check_at = self._index + 1 + (0 if self._work else self._index // 8)
            return True
        if self._yields and (not items.drawing.dry or self._yielded is None):
            self._next = None
            return True
        interval, collects = sys.getswitchinterval(), gc.isenabled()
        gc.disable()
        sys.setswitchinterval(1000)  # other threads must not see the state of a dry iteration
        try:
            goes_on = self._skip_ahead(frame)
        finally:
            sys.setswitchinterval(interval)
            if collects:
                gc.enable()
        self._mark()
        return goes_on

    def _mark(self) -> None:
        reading, tally = gauge.read(), gauge.tally
        self._peak.value = 0
        counts = tally.passes, tally.updates, tally.batches, _shortenings, items.drawing.real
        self._before = _Mark(reading.level, reading.requests, meter.mark(), *counts, sites.shapes_seen())

    def _measure(self, frame: FrameType) -> None:
        """The real iteration that has just ended."""
        level, requests, first, passes, updates, batches, shortenings, draws, shapes = self._before
        reading, tally = gauge.read(), gauge.tally
        height = self._peak.value - max(level, reading.level)
        self._peaked_early = not self._peak.updates  # the next has the optimizer's state beneath that peak
        self._mark()
        if not self._index:
            self._first_block = self._before.block
            return
        work = reading.requests - requests
        self._work, self._loop.work = self._work + work, self._loop.work + work
        self._trains |= tally.updates > updates
        self._has_epochs |= shortenings != _shortenings
        self._has_passes |= tally.passes > passes
        self._is_fed |= tally.batches > batches and work > 0 and tally.passes > passes
        for key in self._forced:
            hooks.conditions[key].forced = None
        expected, self._next, self._forced, was_forced = self._next, None, {}, bool(self._forced)
        iteration = Iteration(reading.level, reading.level - level, height, range(first, self._before.block))
        if self._yields and draws != items.drawing.real:
            return
        if expected is None:
            self._first = [*self._first[:1], *self._first[1:][-_SAMPLE_ITERATIONS:], iteration] if work else []
            return
        if self._builds:
            self._loop.models.append(reading.level)
        if expected.signal == FAULT:
            self._faults += 1
            tolerated.add(expected.fault or 0)
            if self._faults > 200:
                raise RuntimeError
        if was_forced and expected.flips:
            return
        path = self._loop.novelty.path(expected.seen.marks)
        self._growth.add(path, scale_of(expected.seen.sizes), iteration, frame)
        self._loop.heights[path].append(height)
        self._loop.novelty.had_effect(self._before.shapes > shapes)
        sizes = {key: size for key, size in expected.seen.sizes.items() if key[0] in on_device}
        self._alike = [*self._alike[-3:], ((path, sizes) if shortenings == _shortenings else object(), height)]
        real = meter.allocated()
        if self._loop.base is not None and real - self._loop.base > max(meter.room() / 50, real / 10):
            self._loop.novelty.forget()
            self._loop.base = None
        self._loop.base = real if self._loop.base is None else self._loop.base

    def _is_worth_shortening(self) -> bool:
        loop, left = self._loop, self._left
        if self._index and left != 0 and self._winds_down():
            return True
        if not self._index or (left is not None and left < 3):
            return False
        if self._yields:
            is_costly = self._work or (self._yielded is not None and items.measure(self._yielded).identity)
            return bool(items.drawing.dry and is_costly and self._yielded is not None and self._index > 1)
        if peers.ranks() > 1:  # which must all begin at the same iteration
            return self._trains and self._index > 2 and (left is None or left > 16 or _shortenings > 0)
        is_helper = threading.current_thread() is not threading.main_thread() and not self._is_fed
        if not self._trains and (is_helper or peers.is_worker()):  # another waits for what it makes
            return False
        if not self._has_passes:
            return self._work > _LONG_PATIENCE // 2
        rest = 3 * self._work if left is None else self._work * left / self._index
        again, outer = 1, self._outer
        while outer is not None:
            again, outer = again * (1 + max(0, outer._left or 0)), outer._outer
        if loop.is_open_ended and self._work < (_BRIEF if loop.was_ended else _PATIENCE):
            return False
        is_watched = loop.shortened or loop.work >= _SAMPLE or self._index >= _SAMPLE_ITERATIONS
        return bool(is_watched and rest >= _BRIEF and loop.work + rest * again > _CHEAP)

    def _winds_down(self) -> bool:
        """An epoch has been seen whole, and the job has failed. Only one that differs can tell more."""
        is_seen = self._has_epochs and self._trains and not self._peaked_early
        return is_seen and gauge.is_doomed() and not self._yields and peers.ranks() == 1

    def _made_model(self) -> bool:
        made = (each for each in meter.blocks() if each.number >= self._first_block)
        return any(isinstance(each.tag, tuple) and each.tag[0] == "weights" for each in made)

    def _dry_frame(self, frame: FrameType) -> Frame:
        variables = self._variables
        cells = dict(zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True))
        own = {"": cells["self"].cell_contents} if "__class__" in cells and "self" in cells else {}
        calls.follow(frame.f_code.co_filename)
        return Frame(Scout(statements.enter), own, cells, variables.__globals__)

    def _skip_ahead(self, frame: FrameType) -> bool:
        global _shortenings
        loop = self._loop
        if self._ahead is None:
            self._ahead = self._look_ahead(frame)
        ahead, scout = self._ahead, self._ahead.scout
        following = ahead.peek() if not self._next_was_seen else None
        ahead.runs_last = not self._winds_down()
        if following and not ahead.runs_last:
            loop.novelty.take_as_run(following.seen)
        self._next_was_seen = True
        is_open = any(rank <= OUTCOME.rank for _, rank in scout.exits.values())
        agrees = peers.ranks() > 1 and not self._yields
        if is_open and not agrees and not self._yields:
            loop.is_open_ended = True
            if self._work < (_BRIEF if loop.was_ended else _PATIENCE):
                ahead.release()
                return True
        waits = self._waits(following)
        is_affordable = loop.work < _LONG_PATIENCE or self._work < _PATIENCE // 2  # as a sequence in each step is
        ahead.may_wait = not self._trains and not gauge.is_doomed() and is_affordable
        keeps_none = len(loop.models) > 3 and max(loop.models[-2:]) <= max(loop.models[:-2]) + _NO_MODEL
        has_seen_enough = keeps_none or len(loop.models) >= _MODELS
        ahead.may_build = self._trains and (has_seen_enough or (not ahead.runs_last and not self._made_model()))
        most = max(4096, self._index) if self._yields else HORIZON if self._outer is None or not is_open else 1
        if not waits or agrees:
            ahead.advance(frame, self._index, most, waits=waits or (ahead.is_piling and ahead.may_wait), agrees=agrees)
        if skipped := ahead.skipped - self._skipped:
            if not self._skipped:
                loop.shortened += 1
                peers.watch_for_stall()
                self._tell(self._index, is_final=False)
            _shortenings += 1
            self._skipped, self._index = ahead.skipped, self._index + skipped
            self._growth.tell(None if self._length is None else self._length - self._first_skipped, is_final=False)
        if self._yields:
            self.pending = ahead.take_yielded()
        return self._prepare(ahead)

    def _look_ahead(self, frame: FrameType) -> Lookahead:
        dry, node = self._dry_frame(frame), source.loop(self._key)
        if self._iterator is not None:
            leaves = node and any(type(each).__name__ in ("Break", "Return") for each in source.walk(node.body))
            self._source = items.Source(self._iterator, self._left, is_only_end=not leaves and not self._yields)
        dry.result = [] if self._yields else None
        self._growth = Growth(source.where(self._key), self._first, self._loop.by_scale)
        budget = _STATEMENTS // (1 + self._loop.shortened) ** 2
        ahead = Lookahead(
            self._key, dry, self._source, self._loop.novelty, self._growth, max(budget, _STATEMENTS // 10)
        )
        ahead.wants_flip = self._wanted_flips
        ahead.samples = 16 if self._work < _BRIEF * self._index // 4 else 4
        return ahead

    def _waits(self, following: Next | None) -> bool:
        """Whether real iterations still have something to show that dry ones cannot."""
        loop, alike = self._loop, self._alike
        is_patient = loop.work < _PATIENCE * (1 if gauge.is_doomed() else 3)
        differences = [
            abs(b - a) > (max(a, b) + self._before.level) / 200 for (x, a), (y, b) in pairwise(alike) if x == y
        ]
        if sum(differences) > 1 and type(alike[-1][0]) is tuple:
            loop.ragged = loop.ragged or loop.heights[alike[-1][0][0]]
        if len(alike) < 4 and differences[-1:] == [True]:
            return True
        return bool(loop.ragged and is_patient and max(loop.ragged[-_QUIET:]) > max(loop.ragged[:-_QUIET], default=0))

    def _wanted_flips(self, flips: dict[str, tuple[bool, int]]) -> dict[str, tuple[bool, int]]:
        """Taken again while that brings new sizes, as on a ladder of stages."""
        gains = sum(loop.novelty.gains for loop in _loops.values())
        most = 1 if gauge.is_doomed() else _FLIPS
        return {
            key: way
            for key, way in flips.items()
            if (flip := _flips[key]).times < most and (flip.fruitless < _FRUITLESS or flip.gains < gains)
        }

    def _prepare(self, ahead: Lookahead) -> bool:
        """For the real iteration that comes next."""
        scout, novelty = ahead.scout, self._loop.novelty
        self._next = following = ahead.peek(is_real_next=True)
        ahead.release()
        self._builds = scout.builds
        for key, (stays, rank) in scout.exits.items():
            if rank >= SCORE.rank:
                self._pin(key, stays)
        for key, outcome in scout.clocks.items():
            self._pin(key, outcome)
        if following.signal == DONE:
            self._next = None
            return self._key not in self._pinned
        path = novelty.path(following.seen.marks)
        novelty.restart()
        is_new = novelty.is_new(following.seen, path, 0) or bool(novelty.records)
        flips = self._wanted_flips(following.flips) if not is_new or self._was_new else {}
        self._misses = 0 if is_new or flips else self._misses + bool(ahead.cause)
        if ahead.cause and (self._misses or not ahead.cause.marks <= following.seen.marks):
            self._missed[ahead.cause.marks] += 1
            if max(self._misses, self._missed[ahead.cause.marks]) > 1:  # it is new only where a variable is unknown
                novelty.ran(ahead.cause, novelty.path(ahead.cause.marks))
        for key in ahead.open_flips - following.flips.keys():  # a condition too may be open only then
            _flips[key].times += _FLIPS // 4
        self._was_new, ahead.open_flips = is_new and not flips, set()
        forced = {key: (way, OUTCOME.rank) for key, way in following.choices.items() if is_new and ahead.skipped}
        self._is_last = ahead.is_endless
        if self._is_last or (self._left == 1 and self._outer is None):
            self._loop.was_ended |= self._is_last
            exits = scout.exits if self._is_last else scout.last_words
            forced |= {key: (not scout.exits[key][0], 0) for key in exits if key != self._key and key in scout.exits}
        for key in list(flips)[:1]:
            flip, gains = _flips[key], sum(loop.novelty.gains for loop in _loops.values())
            flip.times, flip.fruitless, flip.gains = flip.times + 1, 1 + flip.fruitless * (flip.gains == gains), gains
            forced[key] = flips[key]
        for key, (way, rank) in forced.items():
            hooks.conditions[key].forced, self._forced[key] = way, rank
        if not flips:
            novelty.ran(following.seen, path)
        self._next = following._replace(flips=flips)
        return True

    def _pin(self, key: str, outcome: bool) -> None:
        if key not in self._pinned:
            hooks.conditions[key].pinned = outcome
            self._pinned.append(key)

    def _finish(self, ahead: Lookahead, count: int) -> None:
        for key in (*self._pinned, *self._forced):
            hooks.conditions[key].pinned = hooks.conditions[key].forced = None
        for identity, each in ahead.scout.sources.items():
            each.tell_undrawn(source.where(self._key))
            if not each.is_needed:
                hooks.drawn_ahead.pop(identity, None)
        if not self._skipped:
            return
        loop, where = self._loop, source.where(self._key)
        if self._source:
            self._source.tell_undrawn(where, is_cut=ahead.is_endless)
        self._tell(count, is_final=True)
        self._growth.tell(None if ahead.is_endless else count - self._first_skipped, is_final=True)
        gauge.read()
        gauge.tell_peak()
        gauge.doubt_uneven(
            [list(each.values()) for each in loop.by_scale.values()],
            where,
            may_pin=self._growth.may_pin,
            swells=self._growth.swells,
        )
        if loop.ragged and (more := gauge.beyond_highest(loop.ragged, self._skipped)):
            if _is_climbing(loop.ragged) and not ahead.is_piling:
                text = "Memory was still climbing when this loop was shortened."
                session.doubt("climbing", text, where=where, next=FULL)
            else:
                text = "Shapes vary from step to step, so one that was skipped may need more than any that was seen."
                session.doubt("shapes-vary", text, where=where, bound=more, next=FULL)
        if ahead.scout.is_timed:
            session.doubt(
                "clock", "A size in this loop follows the clock.", where=where, next="Give it its last value."
            )
        if ahead.is_piling and not self._trains and not gauge.is_doomed() and self._is_gathering():
            text = "This loop gathers results that could not be filled in, so later code saw fewer than it will."
            session.doubt("gathered", text, where=where, next=FULL)

    def _is_gathering(self) -> bool:
        return self._growth.added > meter.room() / 1000

    def _tell(self, count: int, *, is_final: bool) -> None:
        if not is_final:
            self._first_skipped = count
        if not self._yields:
            out, is_endless = session.writer(), bool(self._ahead and self._ahead.is_endless)
            total = None if is_endless else count if is_final else self._length
            updates = progress.steps or gauge.tally.updates if self._trains and not is_final else None
            out.write(events.Shortened(out.now(), source.where(self._key), count - self._skipped, total, updates))


def _is_climbing(heights: list[int]) -> bool:
    return len(heights) > 8 and all(later > earlier for earlier, later in pairwise(heights[-8:]))
