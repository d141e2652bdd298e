"""The memory that an allocator holds: how it gets more from the driver, and what it gives back under pressure."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from whyoom.core.allocator import expandable
from whyoom.core.allocator.blocks import Block, Pool, Segment
from whyoom.core.allocator.driver import Driver
from whyoom.core.allocator.options import SMALL_SEGMENT, UNLIMITED, Options, round_up

_FIRST_ADDRESS = 1 << 40


@dataclass(eq=False)
class OutOfMemory(Exception):
    """The cache was flushed, and the retry failed too."""

    requested: int  # what torch's message prints: the segment asked for, not the tensor
    limit: int | None  # from the memory fraction
    capped: bool  # the limit refused, so the driver was not asked
    shortfall: int  # the fewest further bytes that lift this refusal: of the limit if capped, else of capacity


class _Request(NamedTuple):
    pool: Pool
    unrounded: int
    size: int
    segment: int
    ignore_fraction: bool


class Reserve:
    """The lower half of `Allocator`: everything that changes *reserved*, and nothing that a cache hit runs."""

    def __init__(self, driver: Driver, options: Options) -> None:
        self.driver = driver
        self.options = options
        self.reserved = self.peak_reserved = 0
        self.fraction = 1.0
        self._limit: int | None = None
        self._small_pools: dict[int, Pool] = {}
        self._large_pools: dict[int, Pool] = {}
        self._released: set[int] = set()  # private pools whose owners are gone
        self._next_address = _FIRST_ADDRESS

    def empty_cache(self) -> None:
        """Give back every wholly free segment and page."""
        for pool in filter(self._may_shrink, self._pools()):
            for block in pool.free[pool.first_holding(SMALL_SEGMENT) :]:  # no segment or page is smaller
                if block.segment.page:
                    if size := expandable.unmap_pages(block):
                        self._give(size)
                elif block.is_whole_segment():
                    self._release(block)

    def release_pool(self, stream: int) -> None:
        """A stream below zero is a private pool, as of a CUDA graph, which keeps its memory until this call."""
        self._released.add(stream)

    def _may_shrink(self, pool: Pool) -> bool:
        return pool.stream >= 0 or pool.stream in self._released

    def _pools(self) -> Iterator[Pool]:
        yield from self._large_pools.values()
        yield from self._small_pools.values()

    def _collects_garbage(self) -> bool:
        return self._limit is not None and self.options.garbage_collection_threshold > 0

    def _obtain(self, pool: Pool, unrounded: int, size: int, ignore_fraction: bool) -> Block:
        """Get a block of at least `size`, taken out of the pool, when the cache has none."""
        request = _Request(pool, unrounded, size, self.options.segment_size(size), ignore_fraction)
        may_flush = pool.stream >= 0  # nothing is given back while a graph is captured
        if may_flush:
            self._collect_garbage()
        got = self._grow(request)
        if isinstance(got, int) and may_flush and self._release_oversize(pool, size):
            got = self._grow(request)
        if isinstance(got, int) and may_flush:
            self.empty_cache()
            got = self._grow(request)
        if isinstance(got, int):
            raise self._failure(request, got, rejected=False)
        return got

    def _grow(self, request: _Request) -> Block | int:
        """One attempt at new memory: the block, or else the bytes by which it fell short."""
        pool, options = request.pool, self.options
        if excess := self._excess(request, self._limit):
            return excess
        if options.throw_on_cudamalloc_oom and options.per_process_memory_fraction < 1:
            limit = int(options.per_process_memory_fraction * self.driver.capacity)
            if excess := self._excess(request, limit):
                raise self._failure(request, excess, rejected=True)
        if options.expandable_segments:
            return self._expand(pool, request.size)
        if not self._take(request.segment):
            return request.segment - self.driver.free()
        return self._new_segment(pool, request.segment, page=0)

    def _excess(self, request: _Request, limit: int | None) -> int:
        return 0 if limit is None or request.ignore_fraction else max(self.reserved + request.segment - limit, 0)

    def _failure(self, request: _Request, shortfall: int, rejected: bool) -> OutOfMemory:
        capped = rejected or self._excess(request, self._limit) > 0
        return OutOfMemory(request.unrounded if rejected else request.segment, self._limit, capped, shortfall)

    def _expand(self, pool: Pool, size: int) -> Block | int:
        block = expandable.find_room(pool, size)
        if block is not None:
            return self._map(block, size)
        page = SMALL_SEGMENT if pool.small else self.options.large_segment_size
        span = round_up(self.driver.capacity * 9 // 8 or 1, page)
        # Longer than torch's range if need be, since a driver may grow when asked.
        block = self._new_segment(pool, max(span, round_up(size, page)), page)
        pool.gaps.add(block)
        got = self._map(block, size)
        if isinstance(got, int):
            block.size = span
        return got

    def _map(self, block: Block, size: int) -> Block | int:
        """Fill the gaps in `size` bytes from `block`. If the driver runs out part of the way, what is mapped stays."""
        pool = block.segment.pool
        missing = expandable.missing_pages(block, size)
        for index, (gap, pages) in enumerate(missing):
            if not self._take(pages):
                return sum(pages for _, pages in missing[index:]) - self.driver.free()
            block = expandable.map_pages(gap, pages)
        pool.remove(block)
        return block

    def _new_segment(self, pool: Pool, size: int, page: int) -> Block:
        address = self._next_address
        self._next_address += size
        block = pool.segments[address] = Block(Segment(pool, address, page), address, size, mapped=not page)
        return block

    def _release_oversize(self, pool: Pool, size: int) -> bool:
        """With max_split_size_mb, give back blocks too large to split. True if that should make room."""
        oversize = self.options.max_split_size
        if oversize == UNLIMITED:
            return False
        wanted = max(size, oversize)
        index = pool.first_holding(wanted)
        blocks = pool.free[index : index + 1]
        if not blocks or blocks[0].segment.page:
            blocks = pool.free[pool.first_holding(oversize) : index]
        while blocks and wanted > 0:
            block = blocks.pop()
            if block.is_whole_segment() and not block.segment.page:
                wanted -= block.size
                self._release(block)
        return wanted <= 0

    def _collect_garbage(self) -> None:
        """Give back the large free segments of at least average age, in rounds, until under the threshold."""
        if self._limit is None or not self._collects_garbage():
            return
        target = int(self.options.garbage_collection_threshold * self._limit)
        if self.reserved <= target:
            return
        pools = filter(self._may_shrink, self._large_pools.values())
        idle = [block for pool in pools for block in pool.free if block.is_whole_segment()]
        while idle and self.reserved > target:
            total = sum(block.freed_at for block in idle)
            old = [block for block in idle if block.freed_at * len(idle) <= total and not block.segment.page]
            if not old:
                return
            for block in old:
                self._release(block)
            idle = [block for block in idle if block.rank]

    def _release(self, block: Block) -> None:
        pool = block.segment.pool
        pool.remove(block)
        del pool.segments[block.address]
        self._give(block.size)

    def _take(self, size: int) -> bool:
        if not self.driver.take(size):
            return False
        self.reserved += size
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return True

    def _give(self, size: int) -> None:
        self.driver.give(size)
        self.reserved -= size
