"""How far a loop may leap: to just before a comparison turns, an iterator ends, or a table has its largest entry."""

import gc
import math
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, cycle, islice, pairwise
from typing import Any, NamedTuple

from whyoom.runtime.loops import hooks, sizes, survey, turning
from whyoom.runtime.loops.lanes import PERIODS, Lane
from whyoom.runtime.loops.paces import Pace
from whyoom.runtime.loops.survey import Kind, Path, Place

_SETTINGS = 64  # a list so short may hold stages or models, and each item is run
_QUEUE_END = 24  # items of a queue of work that are all run
_NEVER = 1e12


class Stop(NamedTuple):
    windows: int  # that may be leapt
    lane: Lane | None = None
    is_end: bool = False  # it comes once, as the loop's own end does
    path: Path | None = None  # of what runs out


_meetings: dict[tuple[Lane, Lane], int] = {}
_standouts: dict[tuple[int, int], tuple[list[int], list[int]]] = {}


def of_places(pace: Pace, places: dict[Path, Place], first_turn: int) -> Iterator[Stop]:
    for path, rate in pace.rates.items():
        if (place := places.get(path)) is None:
            continue
        if rate < 0 <= place.value:
            left = place.value - _QUEUE_END * (place.kind is Kind.LENGTH)  # a queue of work keeps its largest items
            yield Stop(turning.before(left, -rate), None, place.kind in (Kind.LEFT, Kind.LENGTH, Kind.COUNT), path)
        elif place.kind is Kind.LENGTH and not place.value:  # there is no item to repeat
            yield Stop(0)
        if place.kind is Kind.LEFT and isinstance(place.thing, survey.SEQUENCES) and place.value:
            yield from (Stop(int(ahead // -rate)) for ahead in _items_ahead(place.thing, -rate)[:1])
        elif rate > 0 and (limit := _limit(place, first_turn)) is not None:
            yield Stop(int((limit - place.value) // rate), is_end=type(place.thing) is islice)


def of_lanes(pace: Pace, skips: Callable[[Lane], bool], *, may_leave: bool) -> Iterator[Stop]:
    """A loop that `may_leave` can do so before its work, so the iteration before is left to be its last."""
    for lane in _moving(pace):
        if not lane.is_formula and not skips(lane):
            a_rate, b_rate = (pace.rates.get((lane, side), 0) for side in (0, 1))
            windows = turning.until_turn(lane, a_rate, b_rate, may_leave / pace.period)
            if windows is not None and windows < _NEVER:
                lane.pace()
                is_rough = (lane, 0) in pace.inexact or (lane, 1) in pace.inexact
                is_end = lane.apply not in PERIODS and lane.apply is not operator.eq
                yield Stop(windows - is_rough, lane, is_end or (lane.apply is operator.eq and bool(lane.args[1])))


def of_coincidences(pace: Pace) -> Iterator[Stop]:
    """Two long periods of one counter meet once, which no leap by either must pass."""
    rates = {lane: pace.rates.get((lane, 0), 0) for lane in _moving(pace) if lane.apply is operator.mod}
    periods = [lane for lane, rate in rates.items() if rate > 1 and type(lane.args[1]) is int and lane.args[1] > 64]
    for one, other in combinations(sorted(periods, key=lambda lane: lane.key), 2):
        if rates[one] == rates[other] and (both := math.lcm(one.args[1], other.args[1])) > max(
            one.args[1], other.args[1]
        ):
            at = max(one.args[0], other.args[0])
            if (ahead := _meetings.setdefault((one, other), at + both - at % both) - at) > 0:
                yield Stop(turning.before(ahead, rates[one]))


def of_formulas(pace: Pace, horizon: int) -> Iterator[Stop]:
    for lane in _moving(pace):
        if lane.is_formula:
            rates = [pace.rates.get((lane, at), 0) for at in range(len(lane.args))]
            lead = next(at for at, rate in enumerate(rates) if rate)
            ahead = [(each - lane.args[lead]) / rates[lead] for each in turning.scanned(lane, rates, lead, horizon)]
            if ahead := [each for each in ahead if each > 1e-9]:
                lane.pace()
                yield Stop(math.ceil(min(ahead) - 1e-9) - 1, lane)


def _moving(pace: Pace) -> set[Lane]:
    return {path[0] for path in pace.rates if isinstance(path[0], Lane)}


def _limit(place: Place, first_turn: int) -> int | None:
    if place.kind is Kind.COUNT and type(place.thing) is cycle:
        saved = gc.get_referents(place.thing)[-1]
        return min((at for at in (*sizes.standouts(saved), len(saved) - 1) if at >= place.value), default=None)
    if place.kind is Kind.COUNT:
        is_cut = type(place.thing) is islice and survey.word(place.thing, 2).value >= 0
        return survey.word(place.thing, 2).value - 1 if is_cut else None
    if place.kind not in (Kind.LENGTH, Kind.DIMENSION):
        return None
    tails = (each for each, turn in hooks.tails.items() if turn > first_turn)
    limits = [size for size, of_array in tails if size >= place.value and of_array == (place.kind is Kind.DIMENSION)]
    if place.kind is Kind.LENGTH and isinstance(place.thing, deque) and place.thing.maxlen and place.value:
        limits += [place.thing.maxlen] * (type(place.thing[-1]) not in sizes.PLAIN)  # numbers just push others out
    elif place.kind is Kind.LENGTH and len(place.thing) > place.value:
        limits.append(len(place.thing))
    return min(limits, default=None)


def _items_ahead(iterator: Any, stride: int) -> list[int]:
    """How many items come before each that must be run. A window of `stride` items may hold a wrap of its own."""
    _, (items,), position = iterator.__reduce__()
    if type(items) is range:
        return []
    if len(items) <= _SETTINGS and not sizes.bytes_in(items[0]):
        return [0]
    if position and sizes.keys(items[position - 1]) != sizes.keys(items[position]):  # the loop adds to its items
        return [0]
    if (key := (id(items), len(items))) not in _standouts or not position > 4:
        head = items[: turning.LONGEST_SCANNED]
        _standouts[key] = sizes.standouts(head), _wraps(head) if sizes.is_counting(head[1:4]) else []
    largest, wraps = _standouts[key]
    ends = [each for before, at in pairwise([0, *wraps]) if at - before > stride for each in (at - 1, at)]
    return sorted(at - position for at in (*largest, *ends) if at >= position)


def _wraps(items: Sequence[Any]) -> list[int]:
    """Where counters begin anew."""
    fastest = [each[-1] if type(each) is tuple and each else each for each in items]
    falls = (at for at, (a, b) in enumerate(pairwise(fastest), 1) if type(a) is type(b) is int and b < a)
    return [at for at in falls if sizes.is_counting(items[at - 3 : at])]
