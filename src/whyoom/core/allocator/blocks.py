"""Blocks, and the pools that keep the free ones in best-fit order."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

# A free block's rank is its size above its address, in one integer. Segments get rising addresses, so that equal
# sizes go to the older segment and then the lower address, as in torch 2.13 and later.
ADDRESS_BITS = 64
RANK = attrgetter("rank")


@dataclass(slots=True)
class Segment:
    """One allocation from the driver, or one expandable address range."""

    pool: "Pool"
    address: int
    page: int  # 0 unless expandable


class Block:
    """A piece of a segment. The allocator reuses the object, so its fields mean nothing once it is freed."""

    __slots__ = ("address", "after", "before", "freed_at", "mapped", "rank", "requested", "segment", "size")

    def __init__(self, segment: Segment, address: int, size: int, mapped: bool) -> None:
        self.segment = segment
        self.address = address
        self.size = size
        self.mapped = mapped  # False for address space with no memory behind it
        self.requested = 0  # 0 unless live
        self.rank = 0  # 0 unless it is among the pool's free blocks
        self.freed_at = 0
        self.before: Block | None = None
        self.after: Block | None = None

    def onwards(self) -> Iterator["Block"]:
        """This block and those that follow it in its segment."""
        block: Block | None = self
        while block is not None:
            yield block
            block = block.after

    def is_whole_segment(self) -> bool:
        return self.before is None and self.after is None

    def split(self, size: int) -> "Block":
        """Keep the first `size` bytes and return the rest."""
        rest = Block(self.segment, self.address + size, self.size - size, self.mapped)
        rest.before = self
        rest.after = after = self.after
        if after is not None:
            after.before = rest
        self.after = rest
        self.size = size
        return rest

    def absorb(self, after: "Block") -> None:
        """Take over the next block."""
        self.size += after.size
        self.after = beyond = after.after
        if beyond is not None:
            beyond.before = self


@dataclass(slots=True)
class Clock:
    """By which garbage collection tells a free block's age. The large pools share one."""

    lookups: int = 0


class Pool:
    """The small or the large blocks of one stream."""

    __slots__ = ("clock", "free", "gaps", "segments", "small", "stream")

    def __init__(self, stream: int, small: bool, clock: Clock) -> None:
        self.stream = stream
        self.small = small
        self.clock = clock
        self.free: list[Block] = []  # by rank
        self.segments: dict[int, Block] = {}  # each one's first block, which no split or merge replaces
        self.gaps: set[Block] = set()  # the unmapped blocks of expandable segments

    def first_holding(self, size: int) -> int:
        """The index of the best fit among the free blocks, or their number if none is large enough."""
        return bisect_left(self.free, size << ADDRESS_BITS, key=RANK)

    def blocks(self) -> Iterator[Block]:
        for first in self.segments.values():
            yield from first.onwards()

    def remove(self, block: Block) -> None:
        del self.free[bisect_left(self.free, block.rank, key=RANK)]
        block.rank = 0

    def add(self, block: Block) -> Block:
        """File a block as free, merged with its free neighbours, and return the result."""
        before, after = block.before, block.after
        if after is not None and after.rank:
            self.remove(after)
            block.absorb(after)
        if before is not None and before.rank:
            self.remove(before)
            before.absorb(block)
            block = before
        block.rank = block.size << ADDRESS_BITS | block.address
        block.freed_at = self.clock.lookups
        insort(self.free, block, key=RANK)
        return block
