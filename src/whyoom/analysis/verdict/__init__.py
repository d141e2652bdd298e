"""The one place where a verdict is made: from what was seen, and the doubts about what was not."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from whyoom.report import Doubt, Verdict

WORST_FIRST: tuple[Verdict, ...] = ("oom", "unknown", "tight", "fits")


class Seen(NamedTuple):
    """Of one card, or of the host."""

    failed: bool = False
    spare: int | None = None  # the capacity less the need; None where either is not known
    uncertainty: int = 0  # of the need
    fragile: bool = False  # it fails under other conditions that are as likely


def judge(seen: Seen, doubts: Sequence[Doubt] = ()) -> Verdict:
    if seen.failed:
        return "oom"
    if seen.spare is None or unbounded(doubts):
        return "unknown"
    return "tight" if seen.fragile or seen.uncertainty + total_bound(doubts) > seen.spare else "fits"


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=WORST_FIRST.index, default="unknown")


def unbounded(doubts: Iterable[Doubt]) -> list[Doubt]:
    return [doubt for doubt in doubts if doubt.bound is None]


def total_bound(doubts: Iterable[Doubt]) -> int:
    return sum(max(0, doubt.bound or 0) for doubt in doubts)
