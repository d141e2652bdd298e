"""Random draws. Those of the iterations that are leapt are really made, and their extremes go to real iterations."""

import random
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from whyoom.runtime.loops.lanes import now
from whyoom.runtime.process.frames import module_of

METHODS = {
    *(name for name in dir(random.Random) if name.endswith("variate")),
    *[
        "random",
        "uniform",
        "randint",
        "randrange",
        "choice",
        "choices",
        "triangular",
        "gauss",
        "rand",
        "randn",
        "random_sample",
        "integers",
    ],
    *["normal", "lognormal", "poisson", "exponential", "geometric", "binomial", "beta", "pareto", "zipf"],
}
_MOST, _MOST_OF_ARRAYS = 1_000_000, 50_000  # NumPy and PyTorch take twenty times as long for one
_BEST_OF = 16


@dataclass
class Draw:
    make: Callable[[], Any]
    signature: tuple[Any, ...]  # of its arguments
    is_quick: bool
    seen: int = 0  # in which turn
    extremes: list[Any] | None = None
    depth: int = 0  # of the innermost loop that has seen to them
    stages: set[tuple[int, int]] = field(default_factory=set)  # for which they were due, each with its loop's depth
    due: deque[Any] = field(default_factory=deque)


class _Draws(threading.local):
    def __init__(self) -> None:
        self.sites: dict[str, Draw] = {}
        self.is_high = False  # each is the largest of several
        self.fed = 0  # extremes, so far


here = _Draws()


def draw(key: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = function(*args, **kwargs)
    if not (now.watching or here.is_high) or not _is_random(function):
        return result
    from whyoom.runtime.loops import sizes

    if not sizes.is_one_choice(result):
        return result
    if here.is_high:
        return max([result, *(function(*args, **kwargs) for _ in range(_BEST_OF))], key=sizes.features)
    signature = tuple(each if type(each) in (int, float) else type(each) for each in (*args, *kwargs.values()))
    if (site := here.sites.get(key)) is None or site.signature != signature:
        is_quick = isinstance(getattr(function, "__self__", None), random.Random)
        extremes: list[Any] | None = (
            None if site is None or site.extremes is None else []
        )  # of a range that moves, one look is enough
        site = here.sites[key] = Draw(lambda: function(*args, **kwargs), signature, is_quick, extremes=extremes)
    site.seen = now.turn
    if site.due:
        here.fed += 1
        return site.due.popleft()
    return result


def rehearse(since: int, latest: int, count: int) -> bool:
    """For the sites that were reached since a turn, and will be `count` times more. True while some are due."""
    from whyoom.runtime.loops import sizes

    sites = [site for site in here.sites.values() if site.seen >= since and site.depth <= len(now.loops)]
    for site in sites:
        site.depth = len(now.loops)
        if site.extremes is None:
            results = [site.make() for _ in range(min(count, _MOST if site.is_quick else _MOST_OF_ARRAYS))]
            chosen = [each[0] if type(each) is list and len(each) == 1 else each for each in results]
            site.extremes = [results[at] for at in sizes.standouts(chosen)]
        if (stage := (len(now.loops), now.stage)) not in site.stages:
            site.stages.add(stage)
            site.due = deque(site.extremes)
    return any(site.due and site.seen >= latest for site in sites)


def _is_random(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, random.Random) or module_of(owner).startswith("numpy.random"):
        return True
    return getattr(function, "__module__", None) in ("torch", "numpy.random")
