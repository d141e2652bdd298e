"""How long the card works, and how the job would fare on others. Times are in seconds."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Time:
    """Of the card that works longest. Host code is not counted."""

    total: float | None  # of the whole job; None if it was stopped, or has no end
    low: float | None
    high: float | None
    step: float | None  # from one step of the optimizer to the next, typically
    step_low: float | None
    step_high: float | None
    at_least: bool  # host code may well be the limit, so that only the low ends hold for the job itself
    collectives: bool  # the job has some, and they are left out


@dataclass(frozen=True, kw_only=True)
class OnCard:
    """A known card, judged from the run on another."""

    id: str
    verdict: Literal["fits", "tight", "oom", "unknown"]
    capacity: int
    spare: int | None = None  # below zero when it is short; None where it would run other kernels
    total: float | None = None
    step: float | None = None
