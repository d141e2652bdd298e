"""Works out from a device's trace and final state what its counters read at every moment.

A trace gives the size that was asked for, but torch counts the block that was handed out, which keeps a remainder too
small to split off. The recorded addresses show where that happened: the block then reaches its next neighbour.
"""

from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass
from typing import Any, NamedTuple

from whyoom.core.allocator.options import LARGEST_SMALL, Options
from whyoom.importers.snapshots.layout import Entry, Recording
from whyoom.importers.snapshots.unpickling import Refused

MOST_LIVE = 500_000  # blocks at once; each allocation costs time in proportion
RESERVES = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_FREES = ("free_requested", "free")  # the second until torch 1.13


@dataclass(eq=False, slots=True)
class Block:
    size: int
    frames: Any
    born: int = -1  # an index into the trace, or -1 for before it
    freed: int | None = None


class Moment(NamedTuple):
    position: int  # an index into the trace
    allocated: int
    reserved: int


@dataclass
class History:
    trace: list[Entry]
    blocks: list[Block]  # in order of birth
    final: Moment
    final_gaps: int  # free bytes in segments that are partly used
    recording: Recording
    peak: Moment | None = None  # of what is allocated; None with no trace
    peak_reserved: int | None = None
    refusals: tuple[Moment, ...] = ()

    def live_at(self, moment: Moment) -> list[Block]:
        at = moment.position
        return [block for block in self.blocks if block.born <= at and (block.freed is None or block.freed > at)]


def history(recording: Recording, options: Options) -> History:
    trace, segments = recording.trace, recording.segments.values()
    allocated = sum(held.size for held in recording.blocks.values() if held.allocated)
    final = Moment(len(trace), allocated, sum(segment.size for segment in segments))
    gaps = sum(segment.idle for segment in segments if segment.idle < segment.size and not segment.expandable)
    found = History(trace, _Placer(recording, options).blocks(), final, gaps, recording)
    _count(found)
    return found


def _count(found: History) -> None:
    trace = found.trace
    changes = [0] * (len(trace) + 2)  # the last, at index -1, is from before the trace
    for block in found.blocks:
        changes[block.born] += block.size
        if block.freed is not None:
            changes[block.freed] -= block.size
    allocated = changes[-1]
    reserved = found.final.reserved - sum(RESERVES.get(entry.action, 0) * entry.size for entry in trace)
    peak, peak_reserved, refusals = Moment(-1, allocated, reserved), reserved, []
    for index, entry in enumerate(trace):
        allocated += changes[index]
        if allocated > peak.allocated:
            peak = Moment(index, allocated, reserved)
        elif entry.action in RESERVES:
            reserved += RESERVES[entry.action] * entry.size
            peak_reserved = max(peak_reserved, reserved)
        elif entry.action == "oom":
            refusals.append(Moment(index, allocated, max(allocated, reserved)))
    found.refusals = tuple(refusals)
    if len(refusals) < len(trace):
        peak = max(peak, found.final, key=lambda moment: moment.allocated)
        found.peak, found.peak_reserved = (
            peak._replace(reserved=max(peak.allocated, peak.reserved)),
            max(peak_reserved, peak.allocated),
        )


class _Placer:
    """Follows where blocks and segments lie."""

    def __init__(self, recording: Recording, options: Options) -> None:
        self._recording, self._options = recording, options
        self._all: list[Block] = []
        self._live: dict[int, Block] = {}
        self._occupied: list[int] = []  # sorted addresses of blocks, until their free completes
        self._segments: dict[int, int] = {}  # sizes, less the expandable ones, in which blocks are always split
        self._starts: list[int] = []

    def blocks(self) -> list[Block]:
        self._start()
        live, occupied, trace = self._live, self._occupied, self._recording.trace
        for index, (action, address, size, frames) in enumerate(trace):
            if action == "alloc":
                if address in live:  # its free was not recorded
                    live[address].freed = index
                live[address] = Block(self._size(address, self._options.block_size(size)), frames, index)
                self._all.append(live[address])
                self._occupy(address)
            elif action in _FREES and address in live:
                live.pop(address).freed = index
            elif action == "segment_alloc":
                if address not in self._segments:
                    insort(self._starts, address)
                self._segments[address] = size
            elif action == "segment_free" and self._segments.pop(address, None) is not None:
                del self._starts[bisect_left(self._starts, address)]
            if action in ("free_completed", "free"):
                at = bisect_left(occupied, address)
                if occupied[at : at + 1] == [address]:
                    del occupied[at]
            if len(occupied) + len(self._starts) > MOST_LIVE:
                raise Refused(f"has over {MOST_LIVE:,} blocks in use at once, which is the limit")
        self._finish(len(trace))
        return self._all

    def _start(self) -> None:
        """A trace may start mid-run. What it frees first, or never touches, was there before."""
        recording = self._recording
        first: dict[tuple[bool, int], Entry] = {}
        for entry in reversed(recording.trace):
            if entry.action != "oom":
                first[entry.action in RESERVES, entry.address] = entry
        for address, segment in recording.segments.items():
            if (True, address) not in first and not segment.expandable:
                self._segments[address] = segment.size
        self._segments |= {entry.address: entry.size for entry in first.values() if entry.action == "segment_free"}
        self._starts = sorted(self._segments)
        untouched = {address: held for address, held in recording.blocks.items() if (False, address) not in first}
        freed = [entry for entry in first.values() if entry.action.startswith("free")]
        self._occupied = sorted([*untouched, *(entry.address for entry in freed)])
        self._live = {address: Block(held.size, held.frames) for address, held in untouched.items() if held.allocated}
        for entry in freed:
            if entry.action in _FREES:  # whose frames are of the free, so who made it is not known
                size = self._size(entry.address, self._options.block_size(entry.size))
                self._live[entry.address] = Block(size, None)
        self._all = list(self._live.values())

    def _finish(self, end: int) -> None:
        """The final state has the last word on the blocks that are still there."""
        final = {address: held for address, held in self._recording.blocks.items() if held.allocated}
        for address, block in self._live.items():
            if held := final.pop(address, None):
                block.size, block.frames = held.size, block.frames or held.frames
            else:
                block.freed = end
        self._all += [Block(held.size, held.frames, born=end) for held in final.values()]

    def _size(self, address: int, rounded: int) -> int:
        at = bisect_right(self._starts, address) - 1
        if rounded <= LARGEST_SMALL or at < 0:
            return rounded
        end = self._starts[at] + self._segments[self._starts[at]]
        after = bisect_right(self._occupied, address)
        room = min([end, *self._occupied[after : after + 1]]) - address
        unsplit = room - rounded <= LARGEST_SMALL or rounded >= self._options.max_split_size
        return max(room, rounded) if unsplit else rounded

    def _occupy(self, address: int) -> None:
        at = bisect_left(self._occupied, address)
        if self._occupied[at : at + 1] != [address]:
            self._occupied.insert(at, address)
        # No free block of the large pool is this small, so a gap before this block is its neighbour's remainder.
        before = self._live.get(self._occupied[at - 1]) if at else None
        if before and before.born < 0 and before.size > LARGEST_SMALL:
            self._widen(before, self._occupied[at - 1], address)

    def _widen(self, block: Block, start: int, neighbour: int) -> None:
        if neighbour - start - block.size <= LARGEST_SMALL:
            block.size = self._size(start, block.size)
