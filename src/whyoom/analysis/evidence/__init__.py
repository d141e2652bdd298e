"""What is known of one card when its memory is shortest. A run, a snapshot and a message each become this."""

from dataclasses import dataclass, field
from typing import ClassVar

from whyoom.core.units import MIB
from whyoom.report import Basis, Holder, Share, Verdict

ROUNDING = 16 * MIB  # of a few figures in a message, which have two decimals of GiB


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """In bytes. As it stands it knows one moment; `evidence.run` adds what a replay can tell."""

    replays: ClassVar[bool] = False  # whether `fits_without` speaks for the whole job

    capacity: int
    whole_card: bool = True  # False when `capacity` is only what PyTorch could get, as in a snapshot
    budget: int | None = None
    verdict: Verdict = "oom"
    in_trouble: bool = True  # it fails, is tight, or passes the budget
    basis: Basis = "measured"
    backend: str = "CUDA"  # or HIP, or XPU
    complete: bool = True  # False when a message leaves out what is free, or reserved

    tensors: int
    holders: tuple[Holder, ...] = ()
    largest: int = 0  # of all requests
    largest_holders: tuple[Holder, ...] = ()
    spare: int  # what all tensors, with the request, would leave free if there were no gaps

    # At the request that failed.
    failed: bool = True
    requested: int = 0
    reserved: int = 0
    gaps: int | None = None
    free: int = 0
    limit: int | None = None  # the process's own cap, if the request would pass it
    where: str | None = None
    limit_where: str | None = None

    # What the job's allocators cannot have.
    outside: int = 0  # the job's own, with one context
    context: int = 0  # what any job pays, and so is not waste
    outside_kinds: dict[str, int] = field(default_factory=dict)
    outside_where: str | None = None  # the line at which it jumped
    owner_known: bool = True  # False when `outside` may be other programs'
    workers: int = 0  # the contexts of the job's further processes
    others: int = 0
    listed: tuple[int, ...] | None = None  # the other programs, as a message lists them

    @property
    def room(self) -> int:
        """What the job has to fit in."""
        return self.capacity if self.budget is None else min(self.capacity, self.budget)

    @property
    def overcommitted(self) -> bool:
        return self.reserved > self.capacity + ROUNDING

    @property
    def had_room(self) -> bool:
        """Whether it was something other than a full card that refused the request."""
        slack = self.free - self.requested
        return self.failed and (slack >= 0 if self.limit is not None else slack * 10 >= self.capacity)

    def fits_without(self, *, others: bool = False, outside: bool = False, limit: bool = False) -> bool:
        """With these out of the way. One moment only shows whether its request would have been met."""
        freed = self.others * others + (self.outside - self.context) * outside
        return self.free + freed >= self.requested and (limit or not self.had_room)

    @property
    def fits_expandable(self) -> bool:
        """Whether a replay shows that expandable segments would be enough."""
        return False


def shares(*parts: tuple[str, int | None, str | None]) -> tuple[Share, ...]:
    """From labels, sizes and remarks, less those whose size is not known."""
    largest = max(size or 0 for _, size, _ in parts) or 1
    return tuple(
        Share(label=label, bytes=size, fraction=size / largest, remark=remark)
        for label, size, remark in parts
        if size is not None
    )
