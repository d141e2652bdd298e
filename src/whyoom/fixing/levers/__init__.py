"""The changes that a job admits. `offer` gathers them from the files here, and from the integrations."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, ParamSpec

from whyoom.fixing.job import Spelling, UnspellableError
from whyoom.fixing.paper import Effect

_Arguments = ParamSpec("_Arguments")

EDIT = 0.01  # the cost of a change that adds no work: the fewer of them the better


class Step(NamedTuple):
    """One setting of a lever."""

    value: str
    text: str  # a sentence
    effect: Effect
    spelling: Spelling
    cost: float = EDIT  # about the share of time that it adds, or for what changes results, how much that matters


class Probe(NamedTuple):
    """A run that would show whether accumulating keeps results."""

    spelling: Spelling
    primes: tuple[int, int]  # rows in a batch, and batches in a step


@dataclass(frozen=True, eq=False)
class Lever:
    knob: str
    steps: Sequence[Step]  # the mildest first
    changes_results: bool = False
    checked: bool = True  # False when results should stay the same, and the run could not show it
    draws: bool = False  # results are the same only in distribution
    probe: Probe | None = None
    claims: tuple[str, ...] = ()  # modules or settings, by dotted names, that no other lever may change too
    fills: float = 0.94  # of the card, that its step is chosen for
    risk: int = 0  # of several in a run that crashed, the highest is blamed. From 3, only a run shows that it works
    cuts_graph: bool = False

    def goes_with(self, other: "Lever") -> bool:
        pairs = ((f"{mine}.", f"{theirs}.") for mine in self.claims for theirs in other.claims)
        return not any(mine.startswith(theirs) or theirs.startswith(mine) for mine, theirs in pairs)


def where_spellable(make: Callable[_Arguments, Lever | None]) -> Callable[_Arguments, Iterator[Lever]]:
    """For a function that makes one lever, or finds no place for it."""

    @functools.wraps(make)
    def offer(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Iterator[Lever]:
        try:
            lever = make(*args, **kwargs)
        except UnspellableError:
            return iter(())
        return iter([lever] if lever and lever.steps else [])

    return offer
