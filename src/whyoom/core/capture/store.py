"""Holds the events that were read, and gives them back in order of time. Those of a long run are kept compressed."""

import heapq
import marshal
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from whyoom.core.capture.events import CODES, Event

_KEPT_AS_THEY_ARE = 30_000  # events, at about 300 bytes each; packed, they take about 8
_WORTH_PACKING = 256
_KINDS: list[Any] = list(CODES)
_NUMBERS = {kind: number for number, kind in enumerate(_KINDS)}

Stretch = tuple[int, list[Event]]  # a process id, and some of its events with no other's in between


class Store:
    def __init__(self, *, packs: bool = True) -> None:
        self._packs = packs
        self._batches: dict[int, list[list[Event] | bytes]] = defaultdict(list)
        self._count = 0

    def add(self, pid: int, events: list[Event]) -> None:
        self._count += len(events)
        packs = self._packs and self._count > _KEPT_AS_THEY_ARE and len(events) >= _WORTH_PACKING
        if events:
            self._batches[pid].append(_pack(events) if packs else events)

    def __iter__(self) -> Iterator[Stretch]:
        """Each process keeps its own order, even where its threads wrote slightly out of time."""
        later = {pid: map(_unpack, batches) for pid, batches in self._batches.items()}
        current = {pid: next(batches) for pid, batches in later.items()}
        heads = sorted((events[0].time, pid, 0) for pid, events in current.items())
        while heads:
            _, pid, start = heapq.heappop(heads)
            events = current[pid]
            end = bisect_right(events, heads[0][0], start + 1, key=itemgetter(0)) if heads else len(events)
            yield pid, events[start:end]
            if end == len(events):
                current[pid], end = next(later[pid], []), 0
            if current[pid]:
                heapq.heappush(heads, (current[pid][end].time, pid, end))


def _pack(events: list[Event]) -> bytes:
    kinds = bytes(map(_NUMBERS.__getitem__, map(type, events)))
    return zlib.compress(marshal.dumps((kinds, list(map(tuple, events))), 2), 1)


def _unpack(batch: list[Event] | bytes) -> list[Event]:
    if isinstance(batch, list):
        return batch
    kinds, rows = marshal.loads(zlib.decompress(batch))  # our own bytes, never the file's
    return list(map(tuple.__new__, map(_KINDS.__getitem__, kinds), rows))
