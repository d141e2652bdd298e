"""Runs all processes' requests through their allocators, on one card of any capacity.

Most of a capture repeats. So the ops are cut into pieces, and a replay remembers which state each piece led to from
which. A run of known pieces that comes back to a state that it has been in is dropped, since it changes nothing.
And the early part of a run, before memory climbs, goes the same way on most cards, so later replays resume after it.
"""

import dataclasses
import math
import pickle
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import lru_cache, partial
from random import Random
from typing import Any, NamedTuple

from whyoom.analysis.replay.pieces import Step, cut, start_of_climb
from whyoom.analysis.replay.timeline import UNKNOWN_SITE, Control, Process, Request, Track
from whyoom.core.allocator import Allocator, Block, Driver, Options, OutOfMemory
from whyoom.core.capture import events as ev

_OPS_PER_COPIED_BLOCK = 20  # a bookmark pays when it saves more than this
# Real plans mostly take none or the estimate. Now and then one asks for more than there is, which flushes the cache.
_WORKSPACE_SCALES = (0, 0, 0.5, 1, 1, 2, 1000)


@dataclass(frozen=True)
class Conditions:
    capacity: int
    in_use: int = 0  # by other programs
    optional: bool = False  # whether optional workspaces are asked for
    draw: int = 0  # which seeded guess at their sizes is taken; 0 takes them as captured
    ceiling: int = 0  # on those as captured, if any
    capped: bool = True  # whether memory fractions hold
    expandable: bool = False  # as if every process had expandable segments on
    carry_on: bool = False  # past a failure, as on a card that grows just enough


class Failure(NamedTuple):
    position: int
    process: Process
    site: ev.Site
    requested: int
    allocated: int
    reserved: int
    free: int
    held: int  # by the process, inside and outside the allocator
    others: int
    limit: int | None  # the process's cap, when that is what refused it


class Peak(NamedTuple):
    """The moment at which most was allocated."""

    allocated: int = 0
    position: int = -1
    placements: int = 0  # how many had been made


@dataclass
class Result:
    failure: Failure | None = None  # the first
    least: int = 0  # a replay that fits goes the same way on every capacity from this to its own
    pressed: bool = False  # whether the capacity had any effect
    peak: Peak = field(default_factory=Peak)
    peak_reserved: int = 0
    peak_total: int = 0
    peak_outside: dict[tuple[Process, str], ev.Outside] = field(default_factory=dict)  # the largest of each kind
    outside_at_most: dict[str, int] = field(default_factory=dict)  # by kind, over all processes
    allocators: dict[Process, Allocator] = field(default_factory=dict)
    placements: list[tuple[int, int]] = field(default_factory=list)  # slot and block size; 0 for a skipped workspace
    work: int = 0  # about how many ops it cost

    def branch(self) -> "Result":
        """A copy for another replay to go on with."""
        return dataclasses.replace(
            self,
            peak_outside=dict(self.peak_outside),
            allocators=dict(self.allocators),
            placements=list(self.placements),
            work=0,
        )

    def sizes_at_peak(self) -> dict[int, int]:
        """The size of the latest block in each slot."""
        return dict(self.placements[: self.peak.placements])


class _Bookmark(NamedTuple):
    """A replay part-way through, at which the capacity has not yet had any effect."""

    used: int  # the least capacity for which that is so
    memory: bytes  # the driver, allocators and live blocks; pickling copies them far quicker than `deepcopy`
    result: Result
    outside: dict[Process, dict[str, int]]


class Replayer:
    def __init__(self, track: Track) -> None:
        self.track = track
        self.pieces, self.order = cut(track)
        self.climb = start_of_climb(self.pieces, self.order)
        self.bookmarks: dict[tuple[int, ...], _Bookmark] = {}  # at `climb`, by `in_use` and the workspaces

    def replay(self, conditions: Conditions) -> Result:
        return Replaying(self, conditions).run()


@lru_cache(4096)
def _workspace(estimate: int, draw: int, ceiling: int) -> int:
    """The same each time, since cuDNN keeps the plan that it chose for a shape."""
    if not draw:
        return min(estimate, ceiling or estimate)
    return int(estimate * Random(estimate << 8 | draw).choice(_WORKSPACE_SCALES))


class _WatchedDriver(Driver):
    changes = 0
    refusals = 0
    outside = 0  # the part of `used` that no allocator holds
    peak_reserved = 0

    def take(self, size: int) -> bool:
        if not super().take(size):
            self.refusals += 1
            return False
        self.changes += 1
        self.peak_reserved = max(self.peak_reserved, self.used - self.outside)
        return True

    def give(self, size: int) -> None:
        self.changes += size > 0
        super().give(size)

    def hold_outside(self, change: int) -> None:
        """Take or give memory outside the allocators, on a card that grows if it must."""
        self.outside += change
        if change > 0:
            self.capacity += max(0, change - self.free())
            self.take(change)
        else:
            self.give(-change)


class Replaying:
    def __init__(self, replayer: Replayer, conditions: Conditions) -> None:
        self._replayer, self._conditions = replayer, conditions
        self._slots: list[Any] = replayer.track.slots
        self._driver = _WatchedDriver(conditions.capacity)
        self._driver.hold_outside(conditions.in_use)
        self._result = Result()
        self._blocks: list[Block | None] = [None] * len(self._slots)
        self._outside: dict[Process, dict[str, int]] = defaultdict(dict)
        self._allocated = 0
        self._ageing = False  # blocks have ages that matter, so no state ever comes again
        self._codes: dict[tuple[int, int, int], int] = defaultdict(partial(Random(0).getrandbits, 96))

    def run(self) -> Result:
        replayer, conditions = self._replayer, self._conditions
        key = conditions.in_use, conditions.optional, conditions.draw, conditions.ceiling
        bookmark = None if conditions.expandable else replayer.bookmarks.get(key)
        if bookmark and bookmark.used <= conditions.capacity:
            self._resume(bookmark)
        else:
            self._walk(replayer.order[: replayer.climb])
            if bookmark := self._bookmark():
                replayer.bookmarks[key] = bookmark
        self._walk(replayer.order[replayer.climb :])
        result, driver = self._result, self._driver
        result.peak_total, result.peak_reserved = driver.peak, driver.peak_reserved
        result.least = driver.peak
        result.pressed = driver.refusals > 0 or result.failure is not None
        for allocator in result.allocators.values():
            if conditions.capped and 0 < allocator.fraction < 1:  # the cap shrinks with the card
                result.least = max(result.least, math.ceil(allocator.peak_reserved / allocator.fraction))
                result.pressed = True
        result.least = min(result.least, driver.capacity)
        return result

    def _walk(self, order: list[Step]) -> None:
        result, driver, pieces = self._result, self._driver, self._replayer.pieces
        # While the segments stay as they are, a state is the XOR of the codes of the placements that have changed.
        leads_to: dict[tuple[int, int], int] = {}
        state = 0
        owed: list[Step] = []  # known pieces, yet to be run
        visited = {state: 0}  # each state on the way, with how many of `owed` lead to it
        result.work += len(order) // 4
        for step in order:
            after = leads_to.get((state, step.piece))
            if after is not None:
                state = after
                owed.append(step)
                for _ in range(len(owed) - 1 - visited.setdefault(state, len(owed))):
                    visited.popitem()
                del owed[visited[state] :]
                continue
            if result.failure and not self._conditions.carry_on:
                return
            self._catch_up(owed)
            piece, changes = pieces[step.piece], driver.changes
            after = state ^ self._code(piece.emptied)
            self._execute(piece.ops, step.start)
            if driver.changes == changes and not self._ageing:
                after = leads_to[state, step.piece] = after ^ self._code(piece.filled)
            else:
                leads_to.clear()
            state, owed, visited = after, [], {after: 0}
        self._catch_up(owed)

    def _catch_up(self, owed: list[Step]) -> None:
        for step in owed:
            self._execute(self._replayer.pieces[step.piece].ops, step.start)

    def _bookmark(self) -> _Bookmark | None:
        result, live = self._result, {slot: block for slot, block in enumerate(self._blocks) if block}
        # Caps and expandable segments are sized by the card, and other options are too rare to be worth telling apart.
        sized = any(each.fraction < 1 or each.options != Options() for each in result.allocators.values())
        if sized or self._driver.refusals or result.failure or result.work < len(live) * _OPS_PER_COPIED_BLOCK:
            return None
        try:
            memory = pickle.dumps((self._driver, list(result.allocators.values()), live))
        except RecursionError:  # a segment with a long chain of blocks
            return None
        outside = {process: dict(kinds) for process, kinds in self._outside.items()}
        return _Bookmark(self._driver.peak, memory, result.branch(), outside)

    def _resume(self, bookmark: _Bookmark) -> None:
        self._driver, allocators, live = pickle.loads(bookmark.memory)
        self._driver.capacity = self._conditions.capacity
        self._result = bookmark.result.branch()
        self._result.allocators = dict(zip(bookmark.result.allocators, allocators, strict=True))
        self._outside.update({process: dict(kinds) for process, kinds in bookmark.outside.items()})
        for slot, block in live.items():
            self._blocks[slot] = block
            self._allocated += block.size

    def _code(self, slots: list[int]) -> int:
        code = 0
        for slot in slots:
            if block := self._blocks[slot]:
                code ^= self._codes[slot, block.address, block.size]
        return code

    def _execute(self, ops: tuple[int, ...], start: int) -> None:
        result, slots, blocks, allocated = self._result, self._slots, self._blocks, self._allocated
        allocators, placements, most = result.allocators, result.placements, result.peak.allocated
        optional, uncapped = self._conditions.optional, not self._conditions.capped
        draw, ceiling = self._conditions.draw, self._conditions.ceiling
        result.work += len(ops)
        for position, op in enumerate(ops, start):
            if op < 0:
                if block := blocks[~op]:
                    allocated -= block.size
                    allocators[slots[~op].process].free(block)
                    blocks[~op] = None
                continue
            request = slots[op]
            if type(request) is Control:
                self._control(request, position)
                continue
            block = None
            if wanted := _workspace(request.size, draw, ceiling) * optional if request.optional else request.size:
                allocator = allocators.get(request.process) or self._allocator(request.process)
                if request.refused:  # in the run itself, whatever this replay would make of it
                    self._refused(request, position)
                try:
                    block = allocator.malloc(wanted, request.stream, uncapped)
                except OutOfMemory as error:
                    block = None if request.optional else self._force(request, position, error)
            blocks[op] = block
            size = block.size if block else 0
            placements.append((op, size))
            allocated += size
            if allocated > most:
                most = allocated
                result.peak = Peak(allocated, position, len(placements))
        self._allocated = allocated

    def _allocator(self, process: Process, options: str = "") -> Allocator:
        """The options count only for a new one."""
        if process not in self._result.allocators:
            self._result.allocators[process] = Allocator(self._driver, self._options(options))
        return self._result.allocators[process]

    def _options(self, text: str, previous: Options | None = None) -> Options:
        try:
            options = Options.parse(text, previous)
        except ValueError:  # torch refused them too
            options = previous or Options()
        self._ageing |= options.garbage_collection_threshold > 0
        return dataclasses.replace(options, expandable_segments=True) if self._conditions.expandable else options

    def _refused(self, request: Request, position: int) -> None:
        if self._conditions.carry_on:
            allocator = self._allocator(request.process)
            cap = int(allocator.fraction * self._conditions.capacity)
            capped = allocator.fraction < 1 and allocator.reserved + request.size > cap
            self._fail(position, request.process, request.site, request.size, cap if capped else None)

    def _force(self, request: Request, position: int, error: OutOfMemory) -> Block:
        self._fail(position, request.process, request.site, error.requested, error.limit if error.capped else None)
        return self._allocator(request.process).force(request.size, request.stream, error)

    def _fail(self, position: int, process: Process, site: ev.Site, requested: int, limit: int | None) -> None:
        if self._result.failure is None:
            allocator, used = self._allocator(process), self._driver.used
            held = allocator.reserved + sum(self._outside[process].values())
            free = max(0, self._conditions.capacity - used)
            self._result.failure = Failure(
                position,
                process,
                site,
                requested,
                allocator.allocated,
                allocator.reserved,
                free,
                held,
                used - held,
                limit,
            )

    def _control(self, control: Control, position: int) -> None:
        process, event = control
        driver = self._driver
        if isinstance(event, ev.Outside):
            self._hold_outside(process, event, position)
            return
        allocator = self._allocator(process, event.options if isinstance(event, ev.Configure) else "")
        match event:
            case ev.EmptyCache():
                allocator.empty_cache()
                return
            case ev.PoolReleased():
                allocator.release_pool(event.stream)
                return
            case ev.Configure():
                allocator.configure(self._options(event.options, allocator.options))
            case ev.Fraction():
                allocator.set_fraction(event.fraction if 0 <= event.fraction < 1 else 1.0)
            case ev.Ended():
                allocator.release_all()
                driver.hold_outside(-sum(self._outside.pop(process, {}).values()))
        driver.changes += 1

    def _hold_outside(self, process: Process, event: ev.Outside, position: int) -> None:
        result, size = self._result, max(0, event.size)
        change = size - self._outside[process].get(event.kind, 0)
        if change > self._driver.free():  # no cache is flushed for this
            self._fail(position, process, process.sites.get(event.site, UNKNOWN_SITE), change, None)
        self._driver.hold_outside(change)
        self._outside[process][event.kind] = size
        if size > result.peak_outside.setdefault((process, event.kind), event).size:
            result.peak_outside[process, event.kind] = event
        if self._driver.outside - self._conditions.in_use > sum(result.outside_at_most.values()):
            result.outside_at_most = sum(map(Counter, self._outside.values()), Counter())
