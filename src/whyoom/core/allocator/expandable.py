"""Expandable segments: long address ranges in which pages are mapped and unmapped as needed."""

from whyoom.core.allocator.blocks import Block, Pool
from whyoom.core.allocator.options import round_up


def room_to_grow(block: Block) -> int:
    """The size by which best fit judges a free block, so that one which could grow is used last."""
    after = block.after
    return block.size + (after.size if after is not None and not after.mapped else 0)


def find_room(pool: Pool, size: int) -> Block | None:
    """The start of the lowest run of gaps and free blocks that holds `size` and has a gap in it."""
    # The driver hands out ranges at falling addresses, so the newest range comes first.
    for gap in sorted(pool.gaps, key=lambda gap: (-gap.segment.address, gap.address)):
        start = gap.before if gap.before is not None and gap.before.rank else gap
        room = 0
        for block in start.onwards():
            if block.requested:
                break
            room += block.size
            if room >= size:
                return start
    return None


def missing_pages(start: Block, size: int) -> list[tuple[Block, int]]:
    """Each gap in the `size` bytes from `start`, with the bytes to map in it."""
    end = start.address + size
    missing = []
    for block in start.onwards():
        if block.address >= end:
            break
        if not block.mapped:
            missing.append((block, min(block.size, round_up(end - block.address, block.segment.page))))
    return missing


def map_pages(gap: Block, size: int) -> Block:
    """Turn the start of a gap into free memory, and return the free block that it joins."""
    pool = gap.segment.pool
    pool.gaps.remove(gap)
    if size < gap.size:
        pool.gaps.add(gap.split(size))
    gap.mapped = True
    return pool.add(gap)


def unmap_pages(block: Block) -> int:
    """Turn the whole pages of a free block into a gap, and return their size."""
    pool, page = block.segment.pool, block.segment.page
    lead = -(block.address - block.segment.address) % page
    size = (block.size - lead) // page * page
    if size <= 0:
        return 0
    pool.remove(block)
    if lead:
        block, first = block.split(lead), block
        pool.add(first)
    if size < block.size:
        pool.add(block.split(size))
    block.mapped = False
    if block.after is not None and not block.after.mapped:
        pool.gaps.remove(block.after)
        block.absorb(block.after)
    if block.before is not None and not block.before.mapped:
        block, last = block.before, block
        block.absorb(last)
    pool.gaps.add(block)
    if block.is_whole_segment():
        pool.gaps.remove(block)
        del pool.segments[block.address]
    return size
