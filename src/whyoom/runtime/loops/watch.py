"""Watches one run of a loop: it measures how the numbers move in each real iteration, and moves them in a leap."""

import math
from collections.abc import Iterator
from fractions import Fraction
from types import FrameType
from typing import Any

from whyoom.runtime.device import meter
from whyoom.runtime.loops import draws, gauge, lanes, moving, reaching
from whyoom.runtime.loops.growth import Growth
from whyoom.runtime.loops.lanes import Lane, now
from whyoom.runtime.loops.paces import LEVEL, WRAP, Event, Mark, Pace
from whyoom.runtime.loops.rhythm import Rhythm
from whyoom.runtime.loops.skipping import Skipping
from whyoom.runtime.loops.survey import Kind, Path, Place, Survey
from whyoom.runtime.observe import tally

_WORTH_NOTICE = 32 * 1024  # a rise that comes only now and then
_FEW = 8


class Watch:
    def __init__(
        self, rhythm: Rhythm, survey: Survey, growth: Growth, stuck: set[Lane], iterator: Iterator[Any] | None
    ) -> None:
        self.rhythm, self._growth, self._survey, self._iterator = rhythm, growth, survey, iterator
        self._values, self._tops = survey.values, survey.tops
        self._lanes: set[Lane] = set()  # whose operands it has seen
        self._stale = set(survey.tops)  # they moved in an earlier run, and this one has not met them yet
        for path in [path for path, value in survey.values.items() if path[1] is Kind.LENGTH and value <= _FEW]:
            del survey.values[path]  # a list of results may have had another length then, without being one that grows
        self._spent: set[Path] = set()  # iterators that gave their last item in the last iteration
        self._mark: Mark | None = None
        self._highest = self._fed = self._skipped = self._swaps = 0
        self.last_began = 0  # the turn in which the last real iteration did
        self.calls = 0  # of Python functions in the last iteration, if they were counted
        self._is_counting = False
        self.is_ordinary = False  # the last iteration was
        self.has_risen = False  # memory did in it, with no period to say why
        self._stuck = stuck  # their operands stayed behind when a leap moved all else
        self._expected: dict[Path, tuple[Any, Any]] = {}
        self._skipping = Skipping(rhythm)
        self.first_block = meter.mark()
        rhythm.restart()

    @property
    def last_block(self) -> int:
        """The mark of blocks as the iteration under way began."""
        return self._mark.block if self._mark else 0

    @property
    def is_fed(self) -> bool:
        """Whether the iteration under way was given an extreme draw or batch."""
        return self._mark is not None and draws.here.fed != self._fed

    def measure(self, frame: FrameType, index: int, level: int, height: int) -> None:
        """Between two iterations. In a heavy one some comparison always chances to turn, and only counters matter."""
        (self.calls, has_swapped), start, is_heavy = reaching.harvest(), self._mark, self.rhythm.is_heavy
        now.news, self.calls = now.news + has_swapped, self.calls * self._is_counting
        self._swaps += has_swapped
        touched = lanes.touched_since(start.turn) if start else []
        events: set[Event] = {lane for lane in touched if start and lane.fired >= start.turn}
        is_news = start is not None and start.news != now.news
        is_rare = not all(self.rhythm.is_familiar(each, 2) for each in events)
        has_risen = start is not None and level > self._highest + _WORTH_NOTICE
        if is_news or is_rare or (has_risen and not self._survey.is_growing):
            self._survey.whole_looks = max(self._survey.whole_looks, 1 + is_news)
        chance: set[Event] = {lane for lane in touched if not lane.is_paced} if is_heavy else set()
        is_fed = self.is_fed
        is_odd = is_fed or any(lane not in self._lanes and lane not in chance for lane in touched)
        self._lanes.update(touched)
        is_whole = self._survey.whole_looks > 0
        is_narrow = self.is_ordinary and not is_whole and all(self.rhythm.is_familiar(each) for each in events)
        places = self._survey.look(frame, self._iterator, is_whole=is_whole, is_narrow=is_narrow)
        met = self._stale & places.keys()
        if index < 2:  # this run may gather other results than the last did
            met |= {path for path, each in places.items() if each.kind is Kind.DIMENSION and path not in self._values}
        self._stale -= met
        moves = self._moves(places, touched, events)
        self._survey.whole_looks -= self._survey.whole_looks > 0
        if self._spent - moves.keys():  # another may have taken its place
            self._survey.whole_looks = 2
        self._spent = {path for path in moves if path[1] is Kind.LEFT and not places[path].value}
        chance.update(each for each in events if is_heavy and type(each) is tuple)
        has_counted = any(by == 1 and self.rhythm.rates.is_new_operand(path) for path, by in moves.items())
        if not any(isinstance(each, Lane) for each in events - chance):  # no comparison accounts for it
            wraps = {(path, WRAP) for path, by in moves.items() if path in places and self.rhythm.wraps(path, by)}
            events |= wraps
            has_counted |= not all(self.rhythm.is_familiar(each, 2) for each in wraps)
        if has_counted and not is_whole:  # a counter of rare events may have moved, which no look has yet led to
            moves |= self._moves(self._survey.look(frame, self._iterator, is_whole=True), [], events)
        self.has_risen = has_risen and not any(isinstance(each, Lane) and each.is_paced for each in events)
        events |= {LEVEL} if has_risen else set()
        self._highest = level if has_risen or not start else self._highest
        now.turn += 1
        self._mark = end = self._marked({}, index, level)
        if start:
            self.last_began = start.turn
            is_known = is_heavy and index > 1 and not is_fed and bool(met or is_odd)
            is_known = is_known and self.rhythm.is_as_before(start, end, moves, met, events - chance, self._lanes)
            self.is_ordinary = (
                self.rhythm.add(start, end, moves, events, chance, height, is_odd or bool(met)) or is_known
            )
            self._skipping.follow(start, end)
        self._fed = draws.here.fed
        self._is_counting = not start or has_swapped
        if self._is_counting:
            reaching.begin()

    def places(self, frame: FrameType) -> dict[Path, Place]:
        return self._survey.look(frame, self._iterator, is_narrow=True)

    def leap(self, pace: Pace, far: Fraction, frame: FrameType, index: int) -> None:
        """What drawing from a stream has already moved stays where it is."""
        moves = {path: rate * far if type(rate) is float else round(rate * far) for path, rate in pace.rates.items()}
        places = {path: each for path, each in self.places(frame).items() if path in moves}
        places = {path: each for path, each in places.items() if each.value == self._values.get(path)}
        growing = {path[0]: each for path, each in places.items() if each.kind is Kind.LENGTH and moves[path] > 0}
        lengths = [
            (each, float(pace.rates[at, Kind.LENGTH]), pace.rates.get((at, Kind.LAST_KEY), 0))
            for at, each in growing.items()
        ]
        items = {id(each.thing) for path, each in places.items() if each.kind is Kind.LENGTH and moves[path]}
        swelling = [each.thing for path, each in places.items() if each.kind is Kind.DIMENSION and moves[path] > 0]
        if pace.rise and swelling:
            self._growth.name_swelling(swelling, frame)
        self._skipping.leap(pace, float(far), swells=bool(swelling))
        del swelling
        for path in list(places):
            place = places.pop(path)
            is_item = id(place.thing) in items or (place.owner and id(place.owner[0]) in items)
            is_ring = place.kind is Kind.VALUE and self.rhythm.rates.has_reset(path)
            if is_ring and place.value + moves[path] > self._tops.get(path, 0):
                continue  # a ring's index must not pass its end, whatever the comparisons show
            if place.kind is Kind.LENGTH and moves[path] < 0:
                moving.shorten(place.thing, -int(moves[path]), is_stack=(path[0], -1) in moves)
            elif not is_item or (place.kind is Kind.VALUE and isinstance(place.thing, dict)):
                moving.move(place, moves[path])
        self._growth.add(pace, float(far), lengths, frame, index)
        for path, by in moves.items():
            if isinstance(lane := path[0], Lane) and path in self._values:
                before, so_far = self._expected.get(path, (lane.args[path[1]], 0))
                self._expected[path] = before, so_far + by
                self._values[path] = lane.args[path[1]] = lane.args[path[1]] + by
        self._values |= {path: each.value for path, each in self.places(frame).items()}
        self.rhythm.leapt(moves, pace)
        level, index = gauge.read().level, index + round(pace.period * far)
        self._highest, self._skipped = max(self._highest, level), self._skipped + round(pace.period * far)
        now.turn += 1
        self._mark = self._marked(dict(self.rhythm.totals), index, level)

    def _marked(self, totals: dict[Path, Any], index: int, level: int) -> Mark:
        marks = meter.mark(), tally.mark(), len(now.lanes) + self._swaps
        return Mark(totals, index, self._skipped, now.turn, now.stage, now.news, level, *marks)

    def _moves(self, places: dict[Path, Place], touched: list[Lane], events: set[Event]) -> dict[Path, Any]:
        found: dict[Any, Any] = {path: place.value for path, place in places.items()}
        for lane in touched:
            found |= {(lane, at): each for at, each in enumerate(lane.args) if type(each) in (int, float)}
        moves = {}
        for path, value in found.items():
            before = self._values.get(path, value)
            if value == 1 and type(path[1]) is str and path not in self._values:
                length = path[0], Kind.LENGTH  # a count that was left to a default of 0 is new to its dict
                before -= type(value) is int and found.get(length, 0) > self._values.get(length, math.inf)
            if (by := value - before) and math.isfinite(by):
                moves[path] = by
                if isinstance(path[0], Lane):
                    self._notice_if_stuck(path, value, events)
                    continue
                self._survey.attend_to(path)
                self._tops[path] = max(self._tops.get(path, 0), value, value - by)
                if (path[1] is Kind.LENGTH and by < 0) or (path[1] is Kind.LEFT and by > 0):
                    events.add(path)
        self._values |= found
        self._expected = {path: each for path, each in self._expected.items() if path not in found}
        return moves

    def _notice_if_stuck(self, path: Any, value: Any, events: set[Event]) -> None:
        if path in self._expected and path[0] not in events and self._expected[path][1]:
            before, by = self._expected[path]
            if 0 < (value - before) / by < 0.25:
                self._stuck.add(path[0])
