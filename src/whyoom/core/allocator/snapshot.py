"""Segments in the format of torch.cuda.memory_snapshot()."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from whyoom.core.allocator.blocks import Block, Pool


def describe_segments(pools: Iterable[Pool], device: int) -> list[dict[str, Any]]:
    """By address. As in torch, each mapped stretch of an expandable segment is listed on its own."""
    segments = [
        _describe(list(blocks), device)
        for pool in pools
        for first in pool.segments.values()
        for mapped, blocks in groupby(first.onwards(), key=lambda block: block.mapped)
        if mapped
    ]
    return sorted(segments, key=lambda segment: segment["address"])


def _describe(blocks: list[Block], device: int) -> dict[str, Any]:
    segment = blocks[0].segment
    allocated = sum(block.size for block in blocks if block.requested)
    return {
        "device": device,
        "address": blocks[0].address,
        "total_size": sum(block.size for block in blocks),
        "allocated_size": allocated,
        "active_size": allocated,
        "requested_size": sum(block.requested for block in blocks),
        "stream": segment.pool.stream,
        "segment_type": "small" if segment.pool.small else "large",
        "segment_pool_id": (0, 0),
        "is_expandable": bool(segment.page),
        "frames": [],
        "blocks": [
            {
                "address": block.address,
                "size": block.size,
                "requested_size": block.requested,
                "state": "active_allocated" if block.requested else "inactive",
                "frames": [],
            }
            for block in blocks
        ],
    }
