"""The operands of the job's own comparisons, remainders and formulas, which say how far a loop may leap."""

import operator
import threading
from collections.abc import Callable, Iterator
from itertools import islice
from types import FrameType
from typing import Any, Protocol

from whyoom.runtime.process.frames import module_of

ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
PERIODS = (operator.mod, operator.imod, operator.floordiv)
_LANES = 12  # of one site
_STAGES = 16  # of one formula
_BUSY = 8  # changes within one iteration
_FEW = 64  # elements of an array that stands for one counter


class Lane:
    """One use of a site. A helper that compares steps with their limit, and then epochs with theirs, has two."""

    __slots__ = ("apply", "args", "counts", "depth", "fired", "flips", "key", "seen", "side", "streak")

    def __init__(self, key: str, apply: Callable[..., Any], args: list[Any], side: Any) -> None:
        self.key, self.apply, self.args, self.side = key, apply, args, side
        self.counts = {side: 1}
        self.streak = 0  # evaluations since the side changed
        self.flips = 0  # changes of side, in the turn in which it was last evaluated
        self.depth = 0  # of the outermost loop that has planned a leap by it
        self.seen, self.fired = now.turn, -1  # the turns in which it was last evaluated, and last did something rare

    @property
    def is_formula(self) -> bool:
        return self.apply.__name__ == "<lambda>"

    @property
    def has_many_limits(self) -> bool:
        """As where sizes are compared, and no counter."""
        return len(now.lanes.get(self.key, ())) > 2

    @property
    def is_paced(self) -> bool:
        return self.depth > 0

    def pace(self) -> None:
        self.depth = min(self.depth or len(now.loops), len(now.loops))

    def take(self, side: Any, is_stage: bool) -> None:
        """`is_stage` if a side that it never had begins a new stage of the job."""
        self.flips = self.flips * (self.seen == now.turn) + (side != self.side)
        if side != self.side:
            if side not in self.counts:
                now.discover(counts=self.is_paced or type(self.args[0]) is not float)
                now.stages += [self.depth] * (is_stage and self.is_paced)
            if self.counts.get(side, 0) < self.counts.get(self.side, 0):
                self.fired = now.turn
            self.streak = -1
        self.counts[side] = self.counts.get(side, 0) + 1
        self.side, self.seen, self.streak = side, now.turn, self.streak + 1


class Loop(Protocol):
    """One run of a loop."""

    key: str
    iterator: Iterator[Any] | None
    index: int  # iterations begun
    has_guessed_exit: bool
    is_cut_short: bool  # by the clock
    released_at: int | None

    @property
    def has_passes(self) -> bool: ...

    @property
    def is_stalled(self) -> bool: ...

    def turn(self, frame: FrameType) -> bool:
        """Before each iteration. False ends the loop."""

    def next_item(self) -> Any: ...

    def end(self, has_run: bool = False) -> None: ...

    def is_in(self, frame: FrameType) -> bool: ...

    def keeps_going(self, *, is_trial: bool, has_farewell: bool) -> bool | None:
        """When a guess could end it: True to stay, False to leave, and None for what the guess says."""

    def trains_on(self) -> bool:
        """Whether it trains, and has not yet reached an end of its own."""

    def notice_pass(self) -> None: ...

    def notice_gains(self) -> None: ...


class Now(threading.local):
    """This thread's."""

    def __init__(self) -> None:
        self.loops: list[Loop] = []  # that are running, the innermost last
        self.watching = 0  # of those
        self.lanes: dict[str, list[Lane]] = {}
        self.turn = 0  # counts those of all loops that are watched
        self.stages: list[int] = []  # for each that has begun, the depth of the loop whose counter began it
        self.news = 0  # lanes and sides that were never seen before
        self.compared = 0  # times, which is the one count of host work that costs nothing to keep
        self.gains = 0  # times that the peak rose
        self.reads = self.decided = 0  # guesses, and branches on them
        self.sliced = 0, False  # the length of the last thing that was, and whether it was an array
        self.links: list[Any] = []  # the middle operand of a chained comparison
        self.on_news: Callable[[], None] | None = None

    @property
    def stage(self) -> int:
        """Of the innermost loop. What comes once in each run of a loop is no new stage for those around it."""
        return sum(each <= len(self.loops) for each in self.stages)

    def discover(self, *, counts: bool = True) -> None:
        self.news += counts
        if self.on_news:
            self.on_news()


now = Now()


def touched_since(turn: int) -> list[Lane]:
    """Not those that go both ways many times in one iteration, as in a search of a tree: they compare data."""
    found = []
    for site in now.lanes.values():
        if len(site) < _LANES or site[-1].flips < _BUSY:  # the last takes all limits that have no lane
            found += [each for each in site if each.seen >= turn and each.flips < _BUSY]
    return found


def number(value: Any) -> Any:
    """A plain number, also for an array of integers that are all the same. None for anything else."""
    kind = type(value)
    if kind is int or kind is float:
        return value
    if module_of(value) == "numpy":
        if isinstance(value, float):
            return float(value)
        if kind.__name__.startswith(("int", "uint", "float")):
            return value.item()
        is_few = kind.__name__ == "ndarray" and value.dtype.kind == "i" and value.size <= _FEW
        return found.pop() if is_few and len(found := set(value.ravel().tolist())) == 1 else None
    return _of_tensor(value) if kind.__name__ == "Tensor" else None


def _of_tensor(tensor: Any) -> int | None:
    from whyoom.runtime.loops.sizes import counter

    return counter(tensor)


def record(key: str, apply: Callable[..., Any], a: Any, b: Any) -> None:
    lanes = now.lanes.get(key)
    if lanes and lanes[-1].flips >= _BUSY and lanes[-1].seen == now.turn and len(lanes) in (1, _LANES):
        return
    operands, a, b = [a, b], number(a), number(b)
    if a is None or b is None or (not b and apply in PERIODS):
        return _record_several(key, apply, operands)
    lanes = lanes or now.lanes.setdefault(key, [])
    for lane in lanes:
        if lane.args[1] == b:
            break
    else:
        idle = [each for each in lanes if each.seen < now.turn]
        # A limit that ended its loop may be another in the next run, as the length of a generated text is.
        stale = [each for each in idle if each.args[0] == a or len(lanes) == _LANES or each.fired == each.seen]
        fresh = [each for each in idle if sum(each.counts.values()) == 1]
        if not (stale or fresh or len(lanes) == _LANES):
            lanes.append(Lane(key, apply, [a, b], apply in PERIODS or apply(a, b)))
            return now.discover() if len(lanes) == 1 else None
        lane = (stale or fresh or lanes)[-1]
    if apply not in PERIODS:
        lane.take(apply(a, b), apply in ORDERS or bool(b))  # `== 0` is how a period is spelled
    else:
        lane.seen, lane.counts[True] = now.turn, 2
        if a // b > lane.args[0] // b:
            lane.fired = now.turn
    lane.args[:] = a, b
    return None


def _record_several(key: str, apply: Callable[..., Any], operands: list[Any]) -> None:
    """Two tuples, or a counter and an array of milestones."""
    kinds = {type(each).__name__ for each in operands}
    if kinds == {"tuple"}:
        for at, pair in enumerate(islice(zip(*operands, strict=False), 4)):
            record(key + "+" * at, apply, *pair)
            if number(pair[0]) is None or number(pair[0]) != number(pair[1]):
                break
    elif kinds == {"int", "ndarray"} and apply not in PERIODS and max(getattr(x, "size", 0) for x in operands) <= _FEW:
        record_formula(key + "+", lambda a, b: int(apply(a, b).sum()), operands, None)


def record_formula(key: str, apply: Callable[..., Any], args: list[Any], result: Any) -> None:
    side = result if type(result) in (int, bool, str) else None
    if not (lanes := now.lanes.get(key)):
        now.lanes[key] = [Lane(key, apply, args, side)]
        now.discover()
    elif (lane := lanes[0]).is_paced and lane.streak > 1 and len(lane.counts) < _STAGES:
        lane.args = args
        lane.take(side, True)
    else:  # it looks up items, and no stages
        pairs = zip(args, lane.args, strict=True)
        goes_back = side is None and any(type(new) is type(old) is int and new < old for new, old in pairs)
        lane.flips = lane.flips * (lane.seen == now.turn) + goes_back
        lane.args, lane.seen, lane.streak = args, now.turn, lane.streak + 1 if side == lane.side else 0
        lane.side = side
