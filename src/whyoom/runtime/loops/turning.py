"""When a watched expression will turn or stand out, if its operands keep to their rates."""

import contextlib
import math
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from whyoom.runtime.loops import formulas, sizes
from whyoom.runtime.loops.lanes import PERIODS, Lane, now
from whyoom.runtime.process.frames import module_of

_POINTS, _SLOW_POINTS = 200_000, 10_000  # at which a formula is worked out
_STAGES = 24  # each change of a formula that has fewer is visited
LONGEST_SCANNED = 500_000  # items of a list
TABLES = frozenset((list, tuple, dict, set, frozenset, range, Counter, OrderedDict, defaultdict))

_targets: dict[Any, tuple[float, float, list[Any]]] = {}  # of a formula: the range that was scanned, and its standouts


def special_indices(load: Callable[[int], object], length: int, searched: set[int]) -> list[int]:
    """Those at which the code that loads an item takes another way, or finds the largest entry of another table."""
    outer = now.lanes, now.watching, now.news, now.on_news
    now.lanes, now.watching, now.on_news = {}, 1, None
    try:
        load(0)
        first = {lane: list(lane.args) for each in now.lanes.values() for lane in each}
        now.turn += 1
        load(1)
    finally:
        now.lanes, now.watching, now.news, now.on_news = outer
    found = []
    for lane, args in first.items():
        if id(args[0]) in searched and args[1:] == [0] and lane.args[1:] == [1]:
            continue
        rates = [b - a if type(a) is type(b) is int else 0 for a, b in zip(args, lane.args, strict=True)]
        if (lead := next((at for at, rate in enumerate(rates) if rate), None)) is not None and lane.is_formula:
            found += [1 + (each - lane.args[lead]) // rates[lead] for each in scanned(lane, rates, lead, length)]
        elif lead is not None and (ahead := until_turn(lane, *rates)) is not None:
            found += [ahead + 2, ahead + 3]
    return [each for each in found if 0 <= each < length][:64]


def before(gap: Any, rate: Any) -> int:
    """Whole windows before the one that closes a gap."""
    return max(0, math.ceil(gap / rate - 1e-9) - 1)


def until_turn(lane: Lane, a_rate: Any, b_rate: Any, early: Any = 0) -> int | None:
    """Windows that may be leapt, if the leap is to end `early` by such a share of one."""
    a, b = lane.args
    if lane.apply in PERIODS:
        if b_rate or a_rate <= 0 or b <= 1:
            return None
        return before(b - a % b, a_rate)
    if a_rate == b_rate or (windows := (b - a) / (a_rate - b_rate)) < 0:
        return None
    if not windows and lane.apply(a + a_rate, b + b_rate) == lane.side:
        return None
    return before(windows - early, 1)


def scanned(lane: Lane, rates: list[Any], lead: int, horizon: int) -> list[Any]:
    """The values of its leading variable at which a formula stands out."""
    args, rate = list(lane.args), rates[lead]
    fixed = tuple(x if type(x) in sizes.PLAIN else type(x) for x, moves in zip(args, rates, strict=True) if not moves)
    start, end = args[lead], args[lead] + rate * horizon
    known = _targets.get((lane, fixed))
    if known and min(known[:2]) <= min(start, end) and max(start, end) <= max(known[:2]) + abs(rate) * horizon / 8:
        return known[2]
    args = [each.copy() if type(each) is defaultdict else each for each in args]  # which a look would fill
    units = {1 / abs(rate) if type(start) is int else 1}  # within a window, a counter may take each value
    units |= {1} if abs(rate) <= 64 and not rate % 1 else set()  # or go by a stride
    found = sorted({each for unit in units for each in _standouts(lane, args, rates, lead, horizon, unit)})
    _targets[lane, fixed] = start, end, found
    return found


def _standouts(lane: Lane, args: list[Any], rates: list[Any], lead: int, horizon: int, unit: float) -> list[Any]:
    start, rate = args[lead], rates[lead]
    is_slow = any(module_of(each).startswith(("numpy", "torch")) for each in args)
    stride = max(1, math.ceil(horizon / unit / (_SLOW_POINTS if is_slow else _POINTS))) * unit
    at = {stride * each for each in range(int(horizon / stride) + 1)}  # from here, since the next may be a stage
    for each in _landmarks(lane.apply, args) if stride > unit else ():
        at |= {ahead for step in (0, 1) if 0 < (ahead := (each + step - start) / rate) <= horizon}
    windows, results = sorted(at), list[Any]()
    columns = [
        [round(x + moves * each) if type(x) is int else x + moves * each for each in windows]
        if moves
        else [x] * len(at)
        for x, moves in zip(args, map(float, rates), strict=True)
    ]
    with contextlib.suppress(Exception):  # past the end of a table, where the job may never get
        results.extend(map(lane.apply, *columns))
    is_plain = bool(results) and type(results[0]) in sizes.PLAIN
    changes = list(islice((at for at in range(1, len(results) * is_plain) if results[at] != results[at - 1]), _STAGES))
    return [
        columns[lead][each] for each in (changes if 0 < len(changes) < _STAGES else sizes.standouts(results)) if each
    ]


def _landmarks(apply: Callable[..., Any], args: list[Any]) -> Iterator[Any]:
    """Where a formula may change between two of the points that are tried: at its tables' keys, entries and largest."""
    yield from (each for each in (*formulas.constants(apply), *args) if type(each) is int)
    for table in (getattr(each, "__self__", each) for each in args):
        if sizes.is_dense(table) or type(table) in TABLES:
            items = list(
                islice(table.tolist() if sizes.is_dense(table) and table.ndim == 1 else table, LONGEST_SCANNED)
            )
            yield from sizes.standouts(items)
            yield from (each for each in items[:1000] if type(each) in (int, float))
