"""The memory that a container's items hold, and stand-ins for those that were never made."""

import copy
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from whyoom.core.units import MIB
from whyoom.runtime.loops.dry.scout import is_array
from whyoom.runtime.loops.dry.unknown import PLAIN
from whyoom.runtime.loops.gauge import Padding
from whyoom.runtime.observe import holders

_SMALLEST_BLOCK = 512
_LARGE = 8 * MIB  # the padding for a tensor of this size does not keep it alive


def blocks_of(item: Any, paddings: dict[int, Padding]) -> dict[int, int]:
    """Their sizes, by number."""
    tensors = (part for part in parts_of(item, paddings) if isinstance(part, Tensor))
    return {block: rounded(size) for _, size, block in map(holders.memory, tensors) if block is not None}


def rounded(size: int) -> int:
    return -(-size // _SMALLEST_BLOCK) * _SMALLEST_BLOCK


def parts_of(item: Any, paddings: dict[int, Padding], depth: int = 4) -> Iterator[Any]:
    """Its tensors, arrays and paddings."""
    if type(item) in PLAIN or isinstance(item, nn.Module | nn.Parameter | torch.optim.Optimizer | type):
        return
    if id(item) in paddings:
        yield paddings[id(item)]
    elif is_array(item) or (isinstance(item, Tensor) and item.layout is torch.strided):
        yield item
    elif depth and not isinstance(item, Tensor):
        parts = item if isinstance(item, list | tuple | deque | dict) else holders.attributes(item)
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from parts_of(part, paddings, depth - 1)


def size_of_one(newest: list[Any], paddings: dict[int, Padding]) -> tuple[float, float, list[int], bool]:
    """Items may share memory, as a state does with the next state before it, so the oldest only sets the scene."""
    device = host = 0.0
    seen: set[int] = set()
    blocks, has_graph = [], False
    for position, item in enumerate(reversed(newest)):
        counts = position > 0 or len(newest) == 1
        for part in parts_of(item, paddings):
            if isinstance(part, Padding):
                device, host = device + counts * part.device, host + counts * part.host
                continue
            identity, size, block = holders.memory(part.base if is_array(part) and is_array(part.base) else part)
            has_graph |= getattr(part, "grad_fn", None) is not None
            if identity not in seen and counts:
                size = size if position else min(size, rounded(part.nbytes))
                device, host = device + size * (block is not None), host + size * (block is None)
                blocks += [] if block is None else [block]
            seen.add(identity)
    count = max(1, len(newest) - 1)
    return device / count, host / count, blocks, has_graph


def stand_in(item: Any, depth: int = 3) -> Any:
    """Another object with the same contents, so that references to it can be counted."""
    if isinstance(item, Tensor) and not isinstance(item, nn.Parameter):
        found = item.detach()
        if not item.is_cpu and item.layout is torch.strided and item.nbytes >= _LARGE:
            found = found[(0,) * found.dim()].clone().expand(item.shape)
        return found.requires_grad_() if item.requires_grad and not item.is_inference() else found
    if is_array(item):
        return item.view()
    if not depth or type(item) in PLAIN or isinstance(item, nn.Module | torch.optim.Optimizer):
        return item
    if type(item) is dict:
        return {key: stand_in(part, depth - 1) for key, part in item.items()}
    if isinstance(item, tuple | list) and len(item) <= 64:
        parts = [stand_in(part, depth - 1) for part in item]
        return item._make(parts) if hasattr(item, "_make") else type(item)(parts)
    try:
        return copy.copy(item)
    except Exception:  # whatever its own `__copy__` raises
        return item
