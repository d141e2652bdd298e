"""The allocator's interface, and its fast path: serving requests from the cache."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby

from whyoom.core.allocator.blocks import ADDRESS_BITS, RANK, Block, Clock, Pool
from whyoom.core.allocator.driver import Driver
from whyoom.core.allocator.expandable import room_to_grow
from whyoom.core.allocator.options import LARGEST_SMALL, MIN_BLOCK, UNLIMITED, Options
from whyoom.core.allocator.reserve import OutOfMemory, Reserve

_DEFAULTS = Options()


class Allocator(Reserve):
    """The caching allocator of one process on one device.

    Not modelled: the delay that `record_stream` puts on reuse, and that torch 2.16 opens no expandable range
    for a request that is larger than one.
    """

    def __init__(self, driver: Driver, options: Options = _DEFAULTS) -> None:
        super().__init__(driver, options)
        self.allocated = self.peak_allocated = 0
        self._clock = Clock()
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
        pools = self._small_pools if small else self._large_pools
        try:
            pool = pools[stream]
        except KeyError:
            pool = pools[stream] = Pool(stream, small, Clock() if small else self._clock)

        free = pool.free
        index = bisect_left(free, rounded << ADDRESS_BITS, key=RANK)
        if self._plain and index < len(free) and not free[index].segment.page:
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

        self.allocated = total = self.allocated + rounded
        if total > self.peak_allocated:
            self.peak_allocated = total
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
        if block.requested:
            block.requested = 0
            self.allocated -= block.size
            block.segment.pool.add(block)

    def _choose(self, pool: Pool, index: int, size: int) -> Block | None:
        """Take a cached block where the settings may overrule the best fit, which is at `index`."""
        options, free = self.options, pool.free
        if not self._plain and self._collects_garbage():
            pool.clock.lookups += 1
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

    def segments(self) -> Iterator[list[Block]]:
        """By address. As in torch, each mapped stretch of an expandable segment counts as one."""
        firsts = (first for pool in self._pools() for first in pool.segments.values())
        for first in sorted(firsts, key=lambda block: block.address):
            stretches = groupby(first.onwards(), key=lambda block: block.mapped)
            yield from (list(blocks) for mapped, blocks in stretches if mapped)
