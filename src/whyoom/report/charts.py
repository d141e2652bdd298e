"""What a page draws beyond the report's own figures. It is worked out only for a page, and is not in the JSON."""

from dataclasses import dataclass
from typing import NamedTuple


class Point(NamedTuple):
    """A card just after one event. It stays so until the next point."""

    x: float  # from 0 to 1
    event: int  # counted from 1
    phase: str
    when: str | None  # "in the first PPO update, in backward"
    by_role: tuple[int, ...]  # in the order of the course's `roles`
    allocated: int
    reserved: int
    outside: int  # contexts and the like, and other programs


@dataclass(frozen=True, kw_only=True)
class Ramp:
    """The need as forecast for steps that were not run, as far as is worth drawing."""

    label: str
    first_step: int
    last_step: int
    start: int
    end: int
    failing_step: int | None


@dataclass(frozen=True, kw_only=True)
class Course:
    """Memory over time."""

    roles: tuple[str, ...]  # from the bottom of the stack up
    points: tuple[Point, ...]
    events: int  # before thinning
    peak: int  # an index into `points`
    failure: int | None  # another
    forecast: Ramp | None = None


@dataclass(frozen=True, kw_only=True)
class Node:
    """Some of what is live at the peak. Its children, the largest first, sum to it."""

    name: str
    bytes: int
    count: int
    role: str  # that holds over half, or else "mixed"
    shape: str | None = None  # with the dtype
    where: str | None = None
    source: str | None = None
    children: tuple["Node", ...] = ()


class Stretch(NamedTuple):
    """A gap in a segment, or the tensors between two gaps."""

    offset: int
    bytes: int
    free: bool
    where: str | None  # that made the largest of them


class Segment(NamedTuple):
    bytes: int
    largest_gap: int
    stretches: tuple[Stretch, ...]
    pinned_by: tuple[str, ...]  # lines whose tensors keep its gaps from being given back


@dataclass(frozen=True, kw_only=True)
class SegmentMap:
    segments: tuple[Segment, ...]  # those with most in gaps
    others: int  # how many more there are
    other_bytes: int
    requested: int | None  # None when nothing failed


@dataclass(frozen=True, kw_only=True)
class CardCharts:
    index: int
    source: str | None  # as in a report
    capacity: int | None
    course: Course | None
    by_module: Node | None
    by_line: Node | None
    segments: SegmentMap | None


class ModuleCost(NamedTuple):
    name: str
    time: float  # a share of the job's
    bytes: int  # live at the peak


@dataclass(frozen=True, kw_only=True)
class Charts:
    command: str | None = None
    cards: tuple[CardCharts, ...] = ()
    modules: tuple[ModuleCost, ...] = ()  # the slowest first
    earlier: tuple[CardCharts, ...] = ()  # from `compare` only
