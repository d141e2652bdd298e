"""One small rule for each cause.

A `@rule` in a file of this folder reads `Evidence`, and so judges runs, snapshots and messages alike. One that needs
the tensors' roles or history goes in `runs`. `ranking` names each file.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple, Protocol

from whyoom.analysis.evidence import Evidence
from whyoom.report import Finding, Verdict


class Standing(IntEnum):
    """Causes overlap. The main one is the first in this order."""

    WASTE = 1  # at least a tenth of the card, and without it the job fits
    HUGE_TENSOR = 2
    REFUSED_WITH_ROOM = 3
    FRAGMENTATION = 4  # the live tensors would leave a tenth of the card free
    BULK = 5  # a kind of tensor that fills the card; after the main cause, only if it takes a tenth
    FIXED = 6  # the same for the model's state, where the job would fit with a smaller batch or less data
    LIKELY_WASTE = 7  # without it, and the gaps, the tensors would leave a tenth free
    LAST_RESORT = 8  # said only as the main cause
    FURTHER = 9  # worth saying in any case


class Claim(NamedTuple):
    standing: Standing
    finding: Finding


class Judged(Protocol):
    """Evidence, or the run behind it."""

    @property
    def room(self) -> int: ...
    @property
    def verdict(self) -> Verdict: ...


Rule = Callable[[Evidence], Iterator[Claim]]
RULES: list[Rule] = []


def rule(function: Rule) -> Rule:
    """Every rule sees every card, healthy or not."""
    RULES.append(function)
    return function


def is_large(card: Judged, size: float) -> bool:
    return size * 10 >= card.room


def waste(card: Judged, size: float, *, fits_without: bool) -> Standing:
    return Standing.WASTE if card.verdict == "oom" and is_large(card, size) and fits_without else Standing.FURTHER
