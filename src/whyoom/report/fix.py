"""What `fix` adds to a report."""

from dataclasses import dataclass, field
from typing import Literal

from whyoom.core.changes import Change

_Verdict = Literal["fits", "tight", "oom", "unknown"]

INTERRUPTED = "The run was interrupted."


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One run."""

    changes: tuple[Change, ...]
    verdict: _Verdict
    needed: int | None = None  # on the card that needs most
    host: int | None = None
    dropped: str | None = None  # why, if it was not for its need


@dataclass(frozen=True, kw_only=True)
class Fix:
    """The rest of the report is of the run with these changes, or without a fix, of the one that came nearest."""

    needed: int | None = None  # with the changes; None when there is no fix
    changes_results: bool = False
    extra_work: float = 1.0  # arithmetic of products, after / before, for the same samples
    extra_time: float | None = None  # GPU time, likewise; None where the two runs cannot be compared
    command: tuple[str, ...] = ()  # the JOB, to be run once the patch is applied
    environment: dict[str, str] = field(default_factory=dict)
    changes: tuple[Change, ...] = ()
    tried: tuple[Attempt, ...] = ()  # in the order of their runs, without the first
    runs: int = 1  # in all
    before: Attempt  # the job as it was given
    cause: str | None = None  # the main one, then
    patch: str = ""  # a unified diff
    patch_file: str | None = None
    is_new_command: bool = False
    smallest_card: str | None = None  # with room for the job as it was given, on paper
    cards: int | None = None  # of this kind that would take it, on paper, if it shards its model
    held_back: tuple[Change, ...] = ()  # what should fit on paper, but would change results
    short_of_ram: tuple[Change, ...] = ()  # what should fit on paper, if the host had more memory
    ram_needed: int | None = None  # for that
