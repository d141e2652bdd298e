"""Turns batches of the allocator's trace into the capture's events."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from whyoom.core.capture import events as ev
from whyoom.runtime.observe.labels import Form, Label, Tables
from whyoom.runtime.observe.recorder.guessing import NO_STACK, Learned, Stack, Stacks
from whyoom.runtime.observe.recorder.joining import Joiner, Request
from whyoom.runtime.observe.recorder.marks import Mark
from whyoom.runtime.process import output
from whyoom.runtime.process.frames import Line
from whyoom.runtime.process.torch_compat.allocator_history import COUNTED, Batch, Entry

BLOCK_BITS = 9  # a block's number is its address without these, so a tensor gives it away at no cost
_NO_SHAPE = -1
_MOST_SHAPES = 50_000  # sizes that never repeat must not fill the host
_EARLIER = Label("", "factory", "setup", Line(), None)  # of a block that was there before any history


class Tagged(NamedTuple):
    event: ev.Tag
    form: Form | None


class Stamped(NamedTuple):
    positions: dict[int, int]  # by device
    what: Mark | Tagged | ev.Event


class Freed(NamedTuple):
    time: int
    address: int


class _Waiting(NamedTuple):
    """An entry of the trace that has yet to be put in its place among the marks."""

    position: int  # its device's, before it
    time: int
    entry: Entry
    stack: Stack
    marked: bool


class Transcriber:
    def __init__(
        self,
        out: output.RecordingWriter,
        cards: list[int],
        is_workspace: Callable[[int, int], bool],
        on_refusal: Callable[[Request], None],
    ) -> None:
        self._out, self._cards, self._on_refusal = out, cards, on_refusal
        self.tables, self._learned = Tables(out.put), Learned()
        self.joiner = Joiner(self._learned, is_workspace)
        self.stamped: deque[Stamped] = deque()
        self.read = [0] * len(cards)  # each device's position at the last batch
        self.work = 0  # entries and marks so far
        self.requests = 0
        self.steps = 0  # optimizer steps in the capture
        self._waiting: list[deque[_Waiting]] = [deque() for _ in cards]
        self._rare_entries_read: set[tuple[object, ...]] = set()
        self._live: list[dict[int, int]] = [{} for _ in cards]  # sizes by address, after the last entry read
        self._tags: dict[int, tuple[str, str | None]] = {}
        self._phases: list[ev.Phase] = []  # open in the capture
        self._inferred: str | None = None
        self._time = 0

    def add(self, batch: Batch, *, marked: bool, recent: bool = True, cleared: bool = True) -> bool:
        """Take in the trace, or without `recent` only where it has led. Says whether some of it was missed."""
        stacks, now, missed = Stacks(), self._out.now(), False
        offset = now - time.time_ns() // 1000
        for device, position in enumerate(batch.positions):
            entries, count = _last(batch.traces[device], position - self.read[device] if recent else 0)
            at, waiting, live = position - count, self._waiting[device], self._live[device]
            if at != self.read[device]:
                missed = True
                waiting.extend(self._bridge(batch, device, entries, stacks, at))
            for entry in entries:
                action = entry["action"]
                if action == "alloc":
                    live[entry["addr"]] = entry["size"]
                elif action == "free_requested":
                    live.pop(entry["addr"], None)
                elif action not in ("oom", "segment_free", "segment_unmap") or not (cleared or self._is_new(entry, at)):
                    continue
                stack = stacks.of(entry) if action in ("alloc", "oom") else NO_STACK
                moment = min(entry.get("time_us", now - offset) + offset, now)  # torch has no times before 2.3
                waiting.append(_Waiting(at, moment, entry, stack, marked))
                at += action in COUNTED
            self.read[device] = position
        return missed

    def write(self, *, hold_tail: bool = False) -> None:
        """With `hold_tail`, what follows the last mark waits for the next, which may have more to say about it."""
        items: list[Request | Freed | ev.Event] = []
        stamped, joiner = self.stamped, self.joiner
        hold_tail = hold_tail and bool(stamped)
        while stamped and all(at <= self.read[device] for device, at in stamped[0].positions.items()):
            positions, what = stamped.popleft()
            self.work += 1
            for device, at in positions.items():
                items += self._advance(device, at)
            if isinstance(what, Mark):
                joiner.mark(what)
            elif isinstance(what, Tagged):
                if what.form is not None:
                    joiner.shape(what.event.block << BLOCK_BITS, what.form)
                items.append(what.event)
            elif not isinstance(what, ev.Phase):
                items.append(what)
            elif what not in self._phases:  # it began while `set_phases` ran
                joiner.phase(what)
                items.append(what)
        if not hold_tail:
            for device, at in enumerate(self.read):
                items += self._advance(device, at + 1)
        joiner.written()
        for item in items:
            self._write(item)
        self._infer_phase(None)

    def set_phases(self, phases: list[ev.Phase]) -> None:
        """Close the capture's open phases, and open these."""
        for phase in reversed(self._phases[:]):
            self._write(phase._replace(begins=False))
        for phase in phases:
            self._write(phase)
        self.joiner.restart(phases)

    def end_marks(self) -> None:
        """Marks have stopped, so those that came after the last batch cannot be placed."""
        late = [what for _, what in self.stamped if isinstance(what, ev.Holder | ev.Outside | ev.Fraction)]
        self.stamped.clear()
        for event in late:
            self._write(event)
        self.set_phases([])

    def add_refusal(self, device: int, size: int, stack: Stack) -> None:
        """For one that the trace does not have."""
        entry = {"action": "oom", "size": size, "stream": 0}
        self._waiting[device].append(_Waiting(self.read[device], self._out.now(), entry, stack, True))

    def refuse(self, request: Request) -> None:
        site, shape = self._name(request)
        self._out.put(ev.Refused(self._time, self._cards[request.device], request.size, request.stream, site, shape))

    def _advance(self, device: int, position: int) -> Iterator[Request | Freed | ev.Event]:
        waiting = self._waiting[device]
        while waiting and waiting[0].position < position:
            _, moment, entry, stack, marked = waiting.popleft()
            self.work += 1
            if entry["action"] == "free_requested":
                self.joiner.free(entry["addr"])
                yield Freed(moment, entry["addr"])
            elif entry["action"] in ("alloc", "oom"):
                request = self.joiner.request(moment, device, entry, stack, marked=marked)
                if entry.get("earlier") and stack is NO_STACK and request.label.line.file is None:
                    request.label = _EARLIER
                yield request
            elif not waiting or waiting[0].entry["action"] != entry["action"]:  # the last segment of a flush
                yield ev.EmptyCache(moment)

    def _bridge(self, batch: Batch, device: int, entries: list[Entry], stacks: Stacks, at: int) -> list[_Waiting]:
        """Frees and requests that lead from the blocks that we know of to those that were live before `entries`."""
        then = {entry["addr"]: entry for entry in _live_blocks(batch.segments, device)}
        for entry in reversed(entries):
            if entry["action"] == "alloc":
                then.pop(entry["addr"], None)
            elif entry["action"] == "free_requested":
                then[entry["addr"]] = entry | {"action": "alloc"}
        live, moment = self._live[device], self._time
        gone = [address for address, size in live.items() if then.get(address, {}).get("size") != size]
        new = [entry for address, entry in then.items() if live.get(address) != entry["size"]]
        live.clear()
        live.update({address: entry["size"] for address, entry in then.items()})
        frees = [{"action": "free_requested", "addr": address} for address in gone]
        return [_Waiting(at - 1, moment, entry, stacks.of(entry), False) for entry in frees + new]

    def _is_new(self, entry: Entry, position: int) -> bool:
        """In a trace that is not cleared, entries that move no position may come round again."""
        key = (position, entry["action"], entry["size"], entry.get("time_us"))
        new = key not in self._rare_entries_read
        self._rare_entries_read.add(key)
        return new

    def _write(self, item: Request | Freed | ev.Event) -> None:
        moment = self._time = max(self._time, item.time)
        out = self._out
        if isinstance(item, Freed):
            self._tags.pop(item.address >> BLOCK_BITS, None)
            out.free_at(moment, item.address >> BLOCK_BITS)
        elif isinstance(item, Request):
            if item.marked and (item.label.op or item.stack.innermost):
                self._learned.learn(item.stack, item.size, item.label, item.form)
            self._infer_phase(None if item.marked else item.label.phase)
            if item.address is None:
                self._on_refusal(item)
                return
            self.requests += 1
            site, shape = self._name(item)
            card = self._cards[item.device]
            out.alloc_at(moment, item.address >> BLOCK_BITS, card, item.size, item.stream, site, shape)
        elif not isinstance(item, ev.Tag) or self._says_more(item):
            if isinstance(item, ev.Phase):
                output.follow(self._phases, item)
                self.steps += item.begins and item.name == "optimizer"
            out.put(item._replace(time=moment))

    def _name(self, request: Request) -> tuple[int, int]:
        """The ids of its site and shape."""
        tables, form, shape = self.tables, request.form, _NO_SHAPE
        if form is not None and (form in tables.shapes or len(tables.shapes) < _MOST_SHAPES):
            shape = tables.shape(form, self._time)
        return tables.site(request.label, self._time), shape

    def _says_more(self, tag: ev.Tag) -> bool:
        old = self._tags.get(tag.block)
        if old is not None and (tag.name is None or old[0] != tag.role or old[1]):
            return False
        self._tags[tag.block] = tag.role, tag.name
        return True

    def _infer_phase(self, phase: str | None) -> None:
        """Without marks, a run of requests from backward or from the optimizer stands for that phase."""
        phase = phase if phase in ("backward", "optimizer") else None
        if phase != self._inferred:
            for name, begins in ((self._inferred, False), (phase, True)):
                if name is not None:
                    self._write(ev.Phase(self._time, name, begins, None))
            self._inferred = phase


def _last(trace: list[Entry], wanted: int) -> tuple[list[Entry], int]:
    """The end of a trace, with up to `wanted` entries that move the position, and how many it has."""
    count = 0
    for index in range(len(trace) - 1, -1, -1):
        if trace[index]["action"] in COUNTED:
            if count == wanted:
                return trace[index + 1 :], count
            count += 1
    return trace, count


def _live_blocks(segments: list[Entry], device: int) -> Iterator[Entry]:
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"] if segment["device"] == device else ():
            if block["state"] == "active_allocated":
                size, frames = block["requested_size"], block.get("frames", ())
                yield {"action": "alloc", "addr": address, "size": size, "stream": segment["stream"],
                       "frames": frames, "earlier": True}  # fmt: skip
            address += block["size"]
