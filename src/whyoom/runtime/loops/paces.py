"""What happens between two moments of a loop, and in each of some like windows."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from whyoom.runtime.loops.lanes import Lane
from whyoom.runtime.loops.survey import Kind, Path

Event = Any  # a lane that fires, the path of a length that changes, a path with WRAP, or LEVEL
WRAP = "wrap"
LEVEL = "level"  # what the card holds between iterations has risen
JITTER = 4096  # bytes


class Reset(NamedTuple):
    """The event of a number's going the other way, as a ring's index does."""

    path: Path


class Mark(NamedTuple):
    """The moment between two iterations."""

    totals: dict[Path, Any]  # by how much each number has moved so far
    begun: int  # iterations
    skipped: int  # of those
    turn: int
    stage: int
    news: int
    level: int
    block: int
    position: int  # in the tally of operators
    sites: int  # of comparisons that were met, and of code that may hold more


class Window(NamedTuple):
    start: Mark
    end: Mark
    moves: dict[Path, Any]
    events: frozenset[Event]
    height: int  # of its last iteration's peak, above the level

    @property
    def turns(self) -> int:
        return self.end.begun - self.start.begun


@dataclass
class Pace:
    """What happens in each of some like windows."""

    period: Fraction  # in iterations
    windows: list[Window]
    rates: dict[Path, Any] = field(default_factory=dict)
    inexact: set[Path] = field(default_factory=set)  # those rates that are means
    share: float = 1  # of its windows' rise, that others have
    step: int = 1  # a leap is a multiple of so many windows, which keeps shorter periods in step

    @cached_property
    def absorbs(self) -> frozenset[Event]:
        return frozenset.intersection(*(each.events for each in self.windows))

    @property
    def rise(self) -> float:
        rises = [each.end.level - each.start.level for each in self.windows]
        return self.share * sum(rises) / len(rises) if min(rises) > 0 else 0

    @property
    def is_uneven(self) -> bool:
        """Whether its windows keep different amounts, as episodes do."""
        rises = [each.end.level - each.start.level for each in self.windows]
        return max(rises) > 1.1 * min(rises) > 0 or (min(rises) > 0 and not self.is_regular)

    def scaled(self, rise: float) -> "Pace":
        """To a mean that is better known than from its few windows."""
        share = rise / self.rise
        rates = dict(self.rates)
        for path in (each for each in self.inexact if each[1] is Kind.LENGTH):
            rates[path] = Fraction(share) * sum(each.moves[path] for each in self.windows) / len(self.windows)
        return replace(self, rates=rates, share=share)

    @property
    def is_regular(self) -> bool:
        return len({each.turns for each in self.windows}) == 1


def matters(path: Path) -> bool:
    return isinstance(path[0], Lane) or path[1] is Kind.LENGTH
