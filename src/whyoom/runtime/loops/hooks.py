"""What instrumented code calls, and what it has told. Every process loads this, so it does without torch."""

from builtins import Exception as Exception  # the script may have its own
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

NAME = "__whyoom__"  # of this module, among the builtins
_IDLE_AFTER, _LOOK_AGAIN = 4, 16  # runs of a loop that did nothing on the GPU


class Condition:
    __slots__ = ("counts", "forced", "pinned")

    def __init__(self) -> None:
        self.counts = [0, 0]  # how often it was false, and true
        self.forced: bool | None = None  # its outcome the next time
        self.pinned: bool | None = None  # and from then on


class Plain:
    """The run of a loop that is left alone."""

    pending: Any = ()

    def __enter__(self) -> "Plain":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def over(self, items: Any) -> Any:
        return items

    def yielding(self, item: Any) -> Any:
        return item

    def turn(self) -> bool:
        return True

    def excuses(self) -> bool:
        return False

    def leaves(self, key: str, value: object) -> bool:
        return test(key, value)


conditions: defaultdict[str, Condition] = defaultdict(Condition)
amounts: dict[str, tuple[bool, int]] = {}  # what a `+=` or `extend` last added: whether it was items, and how much
lengths: dict[str, tuple[int, int]] = {}  # of each loop: its iterations, and its runs
idle_runs: defaultdict[str, int] = defaultdict(int)
drawn_ahead: dict[int, Iterator[Any]] = {}  # by the id of an iterator, what stands for it since dry iterations drew
begin: Callable[[str, Any, bool], Plain] | None = None  # set once torch is simulated
PLAIN = Plain()


def loop(key: str, variables: Callable[[], object], yields: bool) -> Plain:
    if (idle := idle_runs[key]) >= _IDLE_AFTER and idle % _LOOK_AGAIN:
        idle_runs[key] += 1
        return PLAIN
    return begin(key, variables, yields) if begin else PLAIN


def test(key: str, value: object) -> bool:
    condition, outcome = conditions[key], bool(value)
    if condition.forced is not None:
        outcome, condition.forced = condition.forced, None
        return outcome
    if condition.pinned is not None:
        outcome = condition.pinned
    condition.counts[outcome] += 1
    return outcome


def amount(key: str, value: Any) -> Any:
    if type(value) is int:
        amounts[key] = False, value
    elif type(value) in (list, tuple) or (type(value).__name__ in ("ndarray", "Tensor") and value.ndim):
        amounts[key] = True, len(value)
    return value


def drawer(function: Any) -> Any:
    """For `next`, and a queue's `get`."""
    if not drawn_ahead:
        return function
    if source := drawn_ahead.get(id(getattr(function, "__self__", None))):
        return lambda **_: next(source)
    return _next if function is next else function


def _next(items: Any, *default: Any) -> Any:
    return next(drawn_ahead.get(id(items), items), *default)


def begin_with(function: Callable[..., Any]) -> None:
    global begin
    begin = function
