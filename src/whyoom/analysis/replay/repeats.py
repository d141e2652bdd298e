"""Drops the steps of a long run that repeat earlier ones, so that its timeline stops growing."""

from collections import Counter
from functools import cache, reduce
from operator import xor
from random import Random
from typing import Any, NamedTuple

_FROM = 300_000  # ops, of which none is dropped
_KEPT = 16  # times that a cycle stays, by when the allocator has settled on it
_ANCHORS = 4096


class Anchor(NamedTuple):
    """The end of a forward or backward pass."""

    lengths: list[int]  # of the tracks
    phases: Any  # those that were open, for the caller to go back to
    cycle: int  # the hash of the ops that last led back to it


class Repeats:
    """Of one process. A cycle is the ops between two anchors at which the same slots are filled."""

    def __init__(self) -> None:
        self._anchors: dict[object, Anchor] = {}  # in order of position
        self._times: Counter[int] = Counter()
        self._read: list[int] = []
        self._filled = 0  # the XOR of the codes of all ops

    def back_to(self, tracks: list[list[int]], place: object, phases: Any) -> Anchor | None:
        """The anchor after which the tracks' ops are to be dropped."""
        lengths = list(map(len, tracks))
        if sum(lengths) < _FROM:
            return None
        if len(self._read) != len(tracks):
            self._anchors, self._read = {}, lengths
        for number, (ops, start) in enumerate(zip(tracks, self._read, strict=True)):
            self._filled ^= reduce(xor, map(_code, ops[start:]), 0) << 64 * number
        key, cycle, self._read = (self._filled, place), 0, lengths
        if last := self._anchors.get(key):
            cycle = hash(tuple(tuple(ops[start:]) for ops, start in zip(tracks, last.lengths, strict=True)))
            self._times[pair := hash((last.cycle, cycle))] += 1  # an order that is new may leave new gaps
            if self._times[pair] > _KEPT:
                while next(reversed(self._anchors)) != key:
                    self._anchors.popitem()
                self._anchors[key], self._read = last._replace(cycle=cycle), last.lengths
                return last
            del self._anchors[key]
        if len(self._anchors) >= _ANCHORS:
            del self._anchors[next(iter(self._anchors))]
        self._anchors[key] = Anchor(lengths, phases, cycle)
        return None

    def forget(self) -> None:
        """Something has happened that must stay."""
        self._anchors.clear()


@cache
def _code(op: int) -> int:
    return Random(max(op, ~op)).getrandbits(64)
