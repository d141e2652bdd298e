"""What rewritten code calls. Every process loads this, so it does without torch."""

import contextlib
import operator as operator
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from whyoom.runtime.loops import decisions, guesses, lanes, source, ways
from whyoom.runtime.loops.decisions import leaves as leaves
from whyoom.runtime.loops.draws import draw as draw
from whyoom.runtime.loops.guesses import flow as flow
from whyoom.runtime.loops.lanes import ORDERS, Loop
from whyoom.runtime.loops.lanes import now as now
from whyoom.runtime.process import session

NAME = "__whyoom__"  # of this module, among the builtins
STREAK = "<streak>"  # among the variables that a comparison uses, if one counts bad results
MIRRORED = "<mirrored>"  # the last of them, if its limit is on the left
_IDLE_AFTER, _LOOK_AGAIN = 4, 16  # runs of a loop that did nothing on the GPU
_UNFOLLOWED = contextlib.nullcontext()
_MIRRORS = dict(zip(ORDERS, (operator.gt, operator.ge, operator.lt, operator.le), strict=True))


Begin = Callable[[str, bool, FrameType, Iterator[Any] | None], Loop]

idle_runs: defaultdict[str, int] = defaultdict(int)
# Lengths that slices keep of the ends of arrays or of lists, and the turn in which one last did.
tails: dict[tuple[int, bool], int] = {}
_begin: Begin | None = None
_formula: Callable[[Any, Any, tuple[Any, ...]], None] | None = None


def start(begin: Begin, formula: Callable[[Any, Any, tuple[Any, ...]], None]) -> None:
    """Once torch is simulated."""
    global _begin, _formula
    _begin, _formula = begin, formula


def _is_followed(key: str) -> bool:
    if (idle := idle_runs[key]) >= _IDLE_AFTER and idle % _LOOK_AGAIN:
        idle_runs[key] += 1
        return False
    return _begin is not None


class Items:
    """Only the interpreter holds it, so it goes as soon as the loop is left, by whatever way."""

    __slots__ = ("_loop",)

    def __init__(self, loop: Loop) -> None:
        self._loop = loop

    @property
    def iterator(self) -> Iterator[Any] | None:
        return self._loop.iterator

    def __iter__(self) -> "Items":
        return self

    def __next__(self) -> Any:
        if not self._loop.turn(sys._getframe(1)):
            raise StopIteration
        return self._loop.next_item()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:  # `sys` may be gone by then
        if not is_finalizing():
            self._loop.end()


def over(key: str, has_exits: bool, items: Any) -> Any:
    """For `for`."""
    return Items(_begin(key, has_exits, sys._getframe(1), iter(items))) if _is_followed(key) and _begin else items


def repeating(key: str, has_exits: bool, is_certain: bool) -> contextlib.AbstractContextManager[Any]:
    """Around `while`. `is_certain` if its test is a constant, so that its body runs."""
    if not (_is_followed(key) and _begin):
        return _UNFOLLOWED
    ending = contextlib.ExitStack()
    ending.callback(_begin(key, has_exits, sys._getframe(1), None).end, is_certain)
    return ending


def turn(key: str) -> bool:
    """Before the test of a `while`."""
    for loop in reversed(now.loops):
        if loop.key == key and loop.is_in(frame := sys._getframe(1)):
            return loop.turn(frame)
    return True


def watch(key: str, apply: Callable[[Any, Any], Any], uses: tuple[str, ...], a: Any, b: Any) -> Any:
    """For a comparison, a remainder or a whole quotient. `uses` are the variables in it."""
    result, now.compared = apply(a, b), now.compared + 1
    if apply in ORDERS and (type(result) is bool or _is_one_answer(result)):
        kind = guesses.kind_of(uses) if uses else 0
        if not kind and (isinstance(a, float) or isinstance(b, float)) and now.reads:
            kind = guesses.SCORE * (guesses.is_known(a) or guesses.is_known(b) or _ends_a_search(key, uses))
        if kind:
            way = decisions.decide(key, bool(result), kind, sys._getframe(1))
            return result if way == result else not result if type(result) is bool else ~result
        is_streak = uses and (STREAK in uses or not guesses.controlled.isdisjoint(uses))
        if is_streak and decisions.holds(key, bool(result), a, b):
            return False
    if now.watching:
        if uses and uses[-1] == MIRRORED:
            apply, a, b = _MIRRORS.get(apply, apply), b, a
        lanes.record(key, apply, a, b)
    return result


def link(key: str, apply: Callable[[Any, Any], Any], uses: tuple[str, ...], a: Any, b: Any) -> Any:
    """For `a < b` in `a < b < c`, whose next comparison takes `b` from `linked`."""
    if result := watch(key, apply, uses, a, b):
        now.links.append(b)
        return True
    return result


def linked() -> Any:
    return now.links.pop()


def pair(key: str, apply: Callable[[Any, Any], Any], a: Any, b: Any) -> tuple[Any, Any]:
    """For the arguments of `min`, `max` and `divmod`."""
    if now.watching:
        lanes.record(key, apply, a, b)
    return a, b


def sliced(thing: Any, dimension: int | None) -> Any:
    """For what `tail` is about to cut."""
    if now.watching:
        is_array = type(thing).__name__ in ("Tensor", "ndarray") and dimension is not None
        sizes = thing.shape[dimension:] if is_array else (len(thing),) if type(thing) in (list, tuple, str) else ()
        now.sliced = sizes[0] if sizes else 0, hasattr(type(thing), "shape")
    return thing


def tail(start: Any) -> Any:
    """For the start of a slice. One that counts from the end, and cuts nothing yet, is a limit on a length."""
    if now.watching and type(start) is int and -start > max(8, now.sliced[0] - 1):
        tails[-start, now.sliced[1]] = now.turn
    return start


def sized(key: str, uses: tuple[str, ...], first: Any) -> Any:
    """For the first argument of a function that makes a tensor of some size."""
    if type(first) in (int, tuple) and guesses.kind_of(uses) == guesses.CLOCK:
        session.doubt("clock", "A size follows the clock.", where=source.where(key), next="Give it its last value.")
    return first


def formula(site: Any, result: Any, *roots: Any) -> Any:
    if now.watching and _formula:
        _formula(site, result, roots)
    return result


def _ends_a_search(key: str, uses: tuple[str, ...]) -> bool:
    """Guesses are not followed through a library's arithmetic. Where one may end a loop, so may its other floats."""
    is_searching = not uses and bool(now.loops) and now.loops[-1].has_guessed_exit
    return is_searching and now.loops[-1].is_in(sys._getframe(2)) and ways.Way.LEAVES in ways.of(key).ways


def _is_one_answer(result: Any) -> bool:
    return type(result).__name__ in ("bool", "bool_", "Tensor") and not result.shape and getattr(result, "is_cpu", True)
