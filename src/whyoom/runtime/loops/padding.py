"""Fills a container to the length that skipped iterations would have given it, with items that take no memory."""

import copy
import math
import re
from collections import OrderedDict, deque
from collections.abc import Iterator
from itertools import count, cycle, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from whyoom.core.units import MIB
from whyoom.runtime.loops import gauge, sizes
from whyoom.runtime.loops.gauge import Padding
from whyoom.runtime.loops.survey import Place
from whyoom.runtime.observe import holders

_SMALLEST_BLOCK = 512
_LARGE = 8 * MIB  # the padding for a tensor of this size does not keep it alive
_PATTERN, _KINDS = 20_000, 16  # the newest items that are repeated, and the different ones among them
_MOST = 20_000_000  # items that one leap adds


class Fill(NamedTuple):
    container: Any
    paddings: list[Padding]
    held: list[int]  # the blocks of its newest items

    @property
    def device(self) -> float:
        return sum(each.device * each.count for each in self.paddings)


def rounded(size: int) -> int:
    return -(-size // _SMALLEST_BLOCK) * _SMALLEST_BLOCK


def fill(place: Place, rate: float, far: float, key_rate: int) -> Fill | None:
    """None if its items hold no memory."""
    container, more, each_window = place.thing, round(rate * far), min(math.ceil(rate), _PATTERN)
    if isinstance(container, tuple) or not 0 < more <= _MOST or not place.value:
        return None
    items = dict.values(container) if isinstance(container, dict) else container
    newest = list(islice(reversed(items), len(items) - place.value, len(items) - place.value + 3 * each_window))[::-1]
    pattern, paddings, held = _pattern(newest[-each_window:], newest[:-each_window])
    if len(newest) > 2 and all(type(each) is int for each in newest[-3:]) and newest[-1] + newest[-3] == 2 * newest[-2]:
        step = newest[-1] - newest[-2]
        added = [newest[-1] + step * at for at in range(1, more + 1)]
    else:
        added = list(islice(cycle(pattern), more))
    for each in paddings:
        each.count = round(more * sum(item is each.item for item in pattern) / len(pattern))
    _extend(container, place.value, added, key_rate / rate)
    del added, pattern
    gauge.owed.extend(paddings)
    return Fill(container, paddings, held) if paddings else None


def _extend(container: Any, length: int, added: list[Any], key_step: float) -> None:
    if isinstance(container, dict):
        for key, item in zip(_next_keys(next(reversed(container)), key_step), added, strict=False):
            (OrderedDict if isinstance(container, OrderedDict) else dict).__setitem__(container, key, item)
    elif len(container) > length:
        for at, item in enumerate(added[: len(container) - length], length):
            container[at] = item
    else:
        (deque if isinstance(container, deque) else list).extend(container, added)


def _next_keys(last: Any, step: float) -> Iterator[Any]:
    """The job's own if they count up. With others the size is right, and a look-up fails and is tried again."""
    if abs(step) >= 1:  # less if only some keys count, and rounding would then repeat them
        return (last + round(at * step) for at in count(1))
    if type(last) is str and (parts := re.fullmatch(r"(.*?)(\d*)(\D*)", last, re.DOTALL)):
        return (f"{parts[1]}{int(parts[2] or 0) + at:0{len(parts[2])}}{parts[3]}" for at in count(1))
    return ((last, at) for at in count(1))


def _pattern(newest: list[Any], older: list[Any]) -> tuple[list[Any], list[Padding], list[int]]:
    """Items may share memory, as a state does with the next state before it, so the older ones set the scene."""
    known = {id(each.item): each for each in gauge.owed if isinstance(each, Padding)}
    seen: dict[int, int | None] = {}
    for item in older[-256:]:
        _own_bytes(item, seen, known)
    kinds: dict[Any, tuple[Padding, list[tuple[float, float]]]] = {}
    pattern, kind_of = [], dict[int, tuple[Any, tuple[float, float]]]()
    for item in newest:
        if id(item) not in kind_of or id(item) not in known:
            own = _own_bytes(item, seen, known) if type(item) not in sizes.PLAIN else (0, 0)
            kind_of[id(item)] = tuple(each.shape for each in islice(sizes.arrays_in(item), 8)), own
        kind, own = kind_of[id(item)]
        if any(own) and kind not in kinds and len(kinds) < _KINDS and (alias := stand_in(item)) is not item:
            has_graph = any(getattr(each, "grad_fn", None) is not None for each in sizes.arrays_in(item))
            real = known[id(item)].real if id(item) in known else item if has_graph else None
            kinds[kind] = Padding(alias, 0, 0, real=real), []
        if any(own) and kinds:
            padding, owns = kinds.get(kind) or next(iter(kinds.values()))
            owns.append(own)
            item = padding.item
        pattern.append(item)
    for padding, owns in kinds.values():
        padding.device, padding.host = (sum(each) / len(owns) for each in zip(*owns, strict=True))
    return pattern, [each for each, _ in kinds.values()], [block for block in seen.values() if block is not None][::-1]


def _own_bytes(
    item: Any, seen: dict[int, int | None], known: dict[int, Padding], depth: int = 2
) -> tuple[float, float]:
    if found := known.get(id(item)):
        return found.device, found.host
    if depth and type(item) in (list, tuple, dict) and known:  # a whole episode, which may be mostly padding
        parts = item.values() if type(item) is dict else item
        owns = [_own_bytes(part, seen, known, depth - 1) for part in parts if type(part) not in sizes.PLAIN]
        return sum(each[0] for each in owns), sum(each[1] for each in owns)
    device = host = 0.0
    for part in sizes.arrays_in(item):
        identity, size, block = holders.memory(
            part.base if sizes.is_array(part) and sizes.is_array(part.base) else part
        )
        if identity not in seen:
            seen[identity] = block
            device, host = device + size * (block is not None), host + size * (block is None)
    return device, host


def stand_in(item: Any, depth: int = 3) -> Any:
    """Another object with the same contents, so that references to it can be counted."""
    if isinstance(item, Tensor) and not isinstance(item, nn.Parameter):
        found = item.detach()
        if not item.is_cpu and sizes.is_dense(item) and item.nbytes >= _LARGE:
            found = found[(0,) * found.dim()].clone().expand(item.shape)
        return found.requires_grad_() if item.requires_grad and not item.is_inference() else found
    if sizes.is_array(item):
        return item.view()
    if not depth or type(item) in sizes.PLAIN or isinstance(item, nn.Module | torch.optim.Optimizer):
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
