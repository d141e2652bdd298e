"""The allocator's interface, and its fast path: serving requests from the cache."""

from bisect import bisect_left
from typing import Any

from whyoom.core.allocator.blocks import ADDRESS_BITS, RANK, Block, Pool
from whyoom.core.allocator.counters import Counter, PoolCounter, Usage, usage_figures
from whyoom.core.allocator.driver import Driver
from whyoom.core.allocator.expandable import room_to_grow
from whyoom.core.allocator.oom import OutOfMemory
from whyoom.core.allocator.options import LARGEST_SMALL, MIN_BLOCK, UNLIMITED, Options
from whyoom.core.allocator.reserve import Reserve
from whyoom.core.allocator.snapshot import describe_segments

_DEFAULTS = Options()


class Allocator(Reserve):
    """The caching allocator of one process on one device.

    Calls must not overlap, so a caller whose frees come from finalizers or other threads has to queue them.
    Not modelled: the delay that `record_stream` puts on reuse.
    """

    def __init__(self, driver: Driver, options: Options = _DEFAULTS) -> None:
        super().__init__(driver, options)
        self.peak_allocated = self._peak_count = self._peak_requested = 0
        self._small, self._large = Usage(), Usage()
        self._first_options = options  # the ones that torch's statistics show for good
        self._oversize_blocks = Counter()
        self._inactive_count, self._inactive_bytes = PoolCounter(), PoolCounter()
        self.set_fraction(options.per_process_memory_fraction)

    def configure(self, options: Options) -> None:
        """Change the settings. As in torch, the fraction is read from them only at the start."""
        self.options = options
        self._rounds = any(count > 1 for count in options.divisions)
        self._plain = options.max_split_size == UNLIMITED and not self._collects_garbage()

    def set_fraction(self, fraction: float) -> None:
        """Limit *reserved* to this share of the card as large as it is now. 1.0 lifts the limit."""
        if not 0 <= fraction <= 1:
            raise ValueError(f"invalid fraction:{fraction:g}. Please set within [0, 1].")
        self.fraction = fraction
        self._limit = int(fraction * self.driver.capacity) if fraction < 1 else None
        self.configure(self.options)

    def malloc(self, size: int, stream: int = 0, ignore_fraction: bool = False) -> Block:
        """A block for `size` > 0 bytes. Raises `OutOfMemory` once flushing the cache has not helped."""
        if size <= 0:
            raise ValueError(f"An empty tensor takes no block, so the size cannot be {size}.")
        rounded = self.options.block_size(size) if self._rounds else (size + MIN_BLOCK - 1) & -MIN_BLOCK
        small = rounded <= LARGEST_SMALL
        if small:
            pools, usage, other = self._small_pools, self._small, self._large
        else:
            pools, usage, other = self._large_pools, self._large, self._small
        try:
            pool = pools[stream]
        except KeyError:
            pool = pools[stream] = Pool(stream, small, usage)

        free = pool.free
        index = bisect_left(free, rounded << ADDRESS_BITS, key=RANK)
        plain = self._plain
        if plain and index < len(free) and not free[index].segment.page:
            block = free.pop(index)
            block.rank = 0
        else:
            block = self._choose(pool, index, rounded) or self._obtain(pool, size, rounded, ignore_fraction)

        spare = block.size - rounded
        if spare >= MIN_BLOCK and (
            small
            or self.options.expandable_segments
            or (spare > LARGEST_SMALL and rounded < self.options.max_split_size)
        ):
            pool.add(block.split(rounded))
        else:
            rounded += spare
        block.requested = size

        if not plain and rounded >= self.options.max_split_size:
            self._oversize_blocks.add(1)
        self.allocated = total = self.allocated + rounded
        if total > self.peak_allocated:
            self.peak_allocated = total
        usage.size = total = usage.size + rounded
        if total > usage.peak_size:
            usage.peak_size = total
        usage.count = total = usage.count + 1
        if total > usage.peak_count:
            usage.peak_count = total
        if total + other.count > self._peak_count:
            self._peak_count = total + other.count
        usage.requested = total = usage.requested + size
        if total > usage.peak_requested:
            usage.peak_requested = total
        if total + other.requested > self._peak_requested:
            self._peak_requested = total + other.requested
        return block

    def force(self, size: int, stream: int, failure: OutOfMemory) -> Block:
        """Carry on past the failure of this request, as with no cap and on a card that grows just enough."""
        while True:
            if not failure.capped:
                self.driver.capacity += max(1, failure.shortfall)
            try:
                return self.malloc(size, stream, ignore_fraction=True)
            except OutOfMemory as again:
                failure = again

    def free(self, block: Block) -> None:
        """Return a block to the cache. One that `release_all` has taken is ignored."""
        size, requested = block.size, block.requested
        if not requested:
            return
        block.requested = 0
        pool = block.segment.pool
        pool.add(block)

        if not self._plain and size >= self.options.max_split_size:
            self._oversize_blocks.add(-1)
        self.allocated -= size
        usage = pool.usage
        usage.count -= 1
        usage.size -= size
        usage.requested -= requested
        usage.freed_count += 1
        usage.freed_size += size
        usage.freed_requested += requested

    def _choose(self, pool: Pool, index: int, size: int) -> Block | None:
        """Take a cached block where the settings may overrule the best fit, which is at `index`."""
        options, free = self.options, pool.free
        if not self._plain and self._collects_garbage():
            pool.usage.lookups += 1
        end = len(free)
        if options.expandable_segments:
            while index + 1 < end and free[index].segment.page:
                if room_to_grow(free[index + 1]) >= room_to_grow(free[index]):
                    break
                index += 1
        else:  # left from before the setting was switched off
            while index < end and free[index].segment.page:
                index += 1
        if index == end:
            return None
        too_large = options.max_split_size if size < options.max_split_size else size + options.max_non_split_rounding
        if free[index].size >= too_large:
            return None
        block = free.pop(index)
        block.rank = 0
        return block

    def release_all(self) -> None:
        """The process ends: live blocks go too, and the driver gets everything back."""
        for pool in self._pools():
            self.release_pool(pool.stream)
            for block in [block for block in pool.blocks() if block.requested]:
                self.free(block)
        self.empty_cache()

    def segments(self, device: int = 0) -> list[dict[str, Any]]:
        """Like `torch.cuda.memory_snapshot()`, with no frames."""
        return describe_segments(self._pools(), device)

    def stats(self) -> dict[str, Any]:
        """Like `torch._C._cuda_memoryStats`.

        The two `inactive_split` figures are exact now, but their peaks and totals know only the moments of such calls.
        """
        self._observe_inactive()
        small, large, max_split_size = self._small, self._large, self._first_options.max_split_size
        return {
            **self._events,
            "max_split_size": -1 if max_split_size == UNLIMITED else max_split_size,
            "allocation": usage_figures(small, large, "count", self._peak_count),
            "active": usage_figures(small, large, "count", self._peak_count),
            "allocated_bytes": usage_figures(small, large, "size", self.peak_allocated),
            "active_bytes": usage_figures(small, large, "size", self.peak_allocated),
            "requested_bytes": usage_figures(small, large, "requested", self._peak_requested),
            "segment": self._segment_count.figures(),
            "reserved_bytes": self._reserved_bytes.figures(),
            "reserved_bytes_by_private_pools": {},
            "inactive_split": self._inactive_count.figures(),
            "inactive_split_bytes": self._inactive_bytes.figures(),
            "oversize_allocations": self._oversize_blocks.figures(),
            "oversize_segments": self._oversize_segments.figures(),
        }

    def reset_peaks(self) -> None:
        small, large = self._small, self._large
        self.peak_allocated, self.peak_reserved = self.allocated, self.reserved
        self._peak_count, self._peak_requested = small.count + large.count, small.requested + large.requested
        small.reset_peaks()
        large.reset_peaks()
        for counter in self._counters():
            counter.reset_peak()

    def reset_accumulated(self) -> None:
        self._events = dict.fromkeys(self._events, 0)
        self._small.reset_accumulated()
        self._large.reset_accumulated()
        for counter in self._counters():
            counter.reset_accumulated()

    def _counters(self) -> list[Counter]:
        """All of them, brought up to date."""
        self._observe_inactive()
        by_pool = (self._reserved_bytes, self._segment_count, self._inactive_count, self._inactive_bytes)
        return [self._oversize_blocks, self._oversize_segments, *(part for c in by_pool for part in c.parts.values())]

    def _observe_inactive(self) -> None:
        small, large = (
            [b.size for pool in pools.values() for b in pool.free if not (b.segment.page or b.is_whole_segment())]
            for pools in (self._small_pools, self._large_pools)
        )
        self._inactive_count.observe(len(small), len(large))
        self._inactive_bytes.observe(sum(small), sum(large))
