"""One pass over a capture, which leaves each card's requests in a form that replays quickly.

A card's `ops` are integers: a slot's number fills it, and its complement empties it. Requests that are alike share
slots, the lowest empty one first, so that a step which repeats gives the same integers again. An index into `ops`
is a *position*.
"""

from collections import Counter
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import Any, NamedTuple, TypeVar

from whyoom.analysis.replay.repeats import Repeats
from whyoom.analysis.replay.work import Work
from whyoom.core.capture import events as ev
from whyoom.core.capture.reader import Capture

_Event = TypeVar("_Event")
Place = tuple[object, ...]

UNKNOWN_SITE = ev.Site(0, -1, "", "op", "", None, None, None, None, None, None, None)


@dataclass(eq=False, slots=True)
class Span:
    """One stay in a phase. Its ends hold a position for each card."""

    name: str
    owner: str | None
    number: int  # among its process's spans of this name, from 1
    start: list[int]
    end: list[int] | None = None


@dataclass(eq=False)
class Process:
    pid: int
    command: str | None = None
    sites: dict[int, ev.Site] = field(default_factory=dict)
    shapes: dict[int, ev.Shape] = field(default_factory=dict)
    spans: dict[str, list[Span]] = field(default_factory=dict)  # by name, in order
    begun: Counter[str] = field(default_factory=Counter)  # spans, with those that were dropped as repeats
    cards: set[int] = field(default_factory=set)  # those that it touched
    facts: list[ev.Fact] = field(default_factory=list)
    crash: ev.Crashed | None = None
    work: Work = field(default_factory=Work)
    # Its other events by type, each with the requests that made the live `blocks` which it names.
    told: dict[type, list[tuple[Any, Counter["Request"]]]] = field(default_factory=dict)

    def said(self, kind: type[_Event]) -> list[_Event]:
        return [event for event, _ in self.said_of_blocks(kind)]

    def said_of_blocks(self, kind: type[_Event]) -> list[tuple[_Event, Counter["Request"]]]:
        return self.told.get(kind, [])


@dataclass(eq=False, slots=True)
class Request:
    """What allocations that are alike have in common."""

    process: Process
    size: int
    stream: int
    site: ev.Site
    shape: ev.Shape | None
    track: "Track"
    optional: bool = False
    refused: bool = False  # it raised in the script, which did not get over it
    slots: int = 0  # the most that were live at once
    empty: list[int] = field(default_factory=list)  # a heap of slots

    @property
    def place(self) -> Place:
        """A line that fills a buffer is one place before and after updates begin. A graph's phase says its purpose."""
        site = self.site
        phase = site.phase if site.origin in ("graph", "backward") else None
        module = site.module and site.module.removeprefix("module.")  # DDP's wrapper renames it when first called
        return self.process, site.file, site.line, site.library, module, site.op, site.origin, phase


class Control(NamedTuple):
    """An op that is not an allocation. Its slot is never emptied."""

    process: Process
    event: ev.EmptyCache | ev.PoolReleased | ev.Configure | ev.Fraction | ev.Outside | ev.Ended


class Refusal(NamedTuple):
    request: Request
    position: int


@dataclass(eq=False)
class Track:
    """All that the job asks of one card."""

    index: int
    card: ev.Card
    ops: list[int] = field(default_factory=list)
    slots: list[Request | Control] = field(default_factory=list)
    tags: dict[int, ev.Tag] = field(default_factory=dict)  # by the position of the block's allocation
    refusals: list[Refusal] = field(default_factory=list)
    end: int = 0  # past the last op that takes memory
    users: set[Process] = field(default_factory=set)

    def requests(self) -> list[Request]:
        return [slot for slot in self.slots if isinstance(slot, Request)]

    def controls(self, kind: type) -> list[Any]:
        return [slot for slot in self.slots if isinstance(slot, Control) and isinstance(slot.event, kind)]


@dataclass
class Timeline:
    header: ev.Header
    tracks: list[Track]
    processes: list[Process] = field(default_factory=list)
    notes: list[ev.Note] = field(default_factory=list)
    outcome: ev.Outcome | None = None
    damaged: int = 0  # events that could not be read or make no sense

    def said(self, kind: type[_Event]) -> list[_Event]:
        return [event for process in self.processes for event in process.said(kind)]

    @property
    def uses_gpu(self) -> bool:
        return any(track.end for track in self.tracks)


def build(capture: Capture) -> Timeline:
    builder = Builder(capture.header)
    for pid, events in capture.stretches:
        builder.add(pid, events)
    return builder.finish(capture.damaged_lines)


class Builder:
    def __init__(self, header: ev.Header) -> None:
        self._timeline = Timeline(header, [Track(index, card) for index, card in enumerate(header.cards)])
        self._followers: dict[int, _Follower] = {}

    def add(self, pid: int, events: list[ev.Event]) -> None:
        if pid not in self._followers:
            self._followers[pid] = _Follower(self._timeline, pid)
        self._followers[pid].follow(events)

    def finish(self, damaged_lines: int) -> Timeline:
        self._timeline.damaged += damaged_lines
        for track in self._timeline.tracks:
            track.end = len(track.ops)
            while track.end and not _takes_memory(track, track.ops[track.end - 1]):
                track.end -= 1
        return self._timeline


def _takes_memory(track: Track, op: int) -> bool:
    if op < 0:
        return False
    slot = track.slots[op]
    return isinstance(slot, Request) or isinstance(slot.event, ev.Outside)


class _Follower:
    """Adds the events of one process id to the timeline."""

    def __init__(self, timeline: Timeline, pid: int) -> None:
        self._timeline = timeline
        self._process = Process(pid)
        timeline.processes.append(self._process)
        self._requests: dict[tuple[int, ...], Request] = {}
        self._live: dict[int, tuple[Request, int, int]] = {}  # by block: its request, slot and position
        self._controls: dict[tuple[Any, ...], int] = {}
        self._open: list[Span] = []
        self._tags: dict[tuple[Any, ...], ev.Tag] = {}
        self._repeats = Repeats()

    def follow(self, events: list[Any]) -> None:
        live, requests, alloc, free = self._live, self._requests, ev.Alloc, ev.Free
        for event in events:
            kind = type(event)
            if kind is alloc:
                key = event[2:]
                request = requests.get(key)
                if request is None:
                    if (request := self._request(event)) is None:
                        continue
                    requests[key] = request
                slot = heappop(request.empty) if request.empty else _new_slot(request)
                ops = request.track.ops
                live[event[1]] = (request, slot, len(ops))
                ops.append(slot)
            elif kind is free:
                if entry := live.pop(event[1], None):
                    request, slot, _ = entry
                    heappush(request.empty, slot)
                    request.track.ops.append(~slot)
            else:
                self._rare(event)

    def _rare(self, event: ev.Event) -> None:
        timeline, process = self._timeline, self._process
        match event:
            case ev.Phase():
                self._phase(event)
            case ev.Stretch() | ev.Call() | ev.Stepped() | ev.Repeated() | ev.Unending():
                process.work.add(event)
            case ev.Tag():
                self._tag(event)
            case ev.Site():
                process.sites[event.id] = event
            case ev.Shape():
                process.shapes[event.id] = event
            case ev.EmptyCache() | ev.PoolReleased() | ev.Configure():
                for track in timeline.tracks:
                    self._control(track, event)
            case ev.Fraction() | ev.Outside():
                if touched := self._track(event.device):
                    self._control(touched, event)
            case ev.Refused():
                self._refused(event)
            case ev.Started():
                if process.command is not None:  # the id now belongs to another program
                    self._end(event.time)
                    self._process = Process(process.pid)
                    timeline.processes.append(self._process)
                self._process.command = event.command
            case ev.Ended():
                self._end(event.time)
            case ev.Note(blind=True):
                self._rare(ev.Doubt(event.time, "unseen", event.text, None, None, None))
            case ev.Note():
                timeline.notes.append(event)
            case ev.Fact():
                process.facts.append(event)
            case ev.Crashed():
                process.crash = event
            case ev.Outcome():
                timeline.outcome = event
            case _:
                made = Counter(self._live[block][0] for block in getattr(event, "blocks", ()) if block in self._live)
                process.told.setdefault(type(event), []).append((event, made))

    def _tag(self, event: ev.Tag) -> None:
        if entry := self._live.get(event.block):
            request, slot, position = entry
            if request.track.ops[position : position + 1] == [slot]:  # or else its step was dropped
                request.track.tags[position] = self._tags.setdefault(event[2:], event)  # each step has the same

    def _track(self, device: int) -> Track | None:
        if not 0 <= device < len(self._timeline.tracks):
            self._timeline.damaged += 1
            return None
        self._process.cards.add(device)
        self._timeline.tracks[device].users.add(self._process)
        return self._timeline.tracks[device]

    def _request(self, event: ev.Alloc | ev.Refused) -> Request | None:
        track, process = self._track(event.device), self._process
        if track is None or event.size <= 0:
            return None
        site, shape = process.sites.get(event.site, UNKNOWN_SITE), process.shapes.get(event.shape)
        return Request(process, event.size, event.stream, site, shape, track, optional=site.origin == "optional")

    def _control(self, track: Track, event: Any) -> None:
        key = (track.index, type(event), *event[1:])
        if key not in self._controls:
            self._controls[key] = len(track.slots)
            track.slots.append(Control(self._process, event))
        track.ops.append(self._controls[key])
        if not isinstance(event, ev.EmptyCache):
            self._repeats.forget()

    def _refused(self, event: ev.Refused) -> None:
        """All that a refusal leaves is a flushed cache. The op after that is kept for `make_fatal`."""
        if request := self._request(event):
            track = request.track
            self._control(track, ev.EmptyCache(event.time))
            if not request.optional:
                self._repeats.forget()
                track.refusals.append(Refusal(request, len(track.ops)))
                self._control(track, ev.EmptyCache(event.time))

    def _phase(self, event: ev.Phase) -> None:
        positions = [len(track.ops) for track in self._timeline.tracks]
        if event.begins:
            spans = self._process.spans.setdefault(event.name, [])
            self._process.begun[event.name] += 1
            spans.append(Span(event.name, event.owner, self._process.begun[event.name], positions))
            self._open.append(spans[-1])
            return
        for span in reversed(self._open):
            if span.name == event.name:
                span.end = positions
                self._open.remove(span)
                if span.name in ("forward", "backward") and self._timeline.header.source == "simulate":
                    self._drop_repeat(span)
                return

    def _drop_repeat(self, ended: Span) -> None:
        spans, tracks = self._process.spans, [self._timeline.tracks[index] for index in sorted(self._process.cards)]
        if any(len(track.users) > 1 for track in tracks):
            return
        place = ended.name, ended.owner, *((span.name, span.owner) for span in self._open)
        phases = list(self._open), {name: len(each) for name, each in spans.items()}
        if (anchor := self._repeats.back_to([track.ops for track in tracks], place, phases)) is None:
            return
        for track, length in zip(tracks, anchor.lengths, strict=True):
            for position in track.tags.keys() & range(length, len(track.ops)):
                del track.tags[position]
            del track.ops[length:]
        was_open, counts = anchor.phases
        for name, each in spans.items():
            del each[max(1, counts.get(name, 0)) :]
        for old, new in zip(was_open, self._open, strict=True):
            old.end, old.number = None, new.number
        self._open = list(was_open)

    def _end(self, time: int) -> None:
        for span in self._open:
            span.end = [len(track.ops) for track in self._timeline.tracks]
        for request, slot, _ in self._live.values():
            request.track.ops.append(~slot)
        for index in self._process.cards:
            self._control(self._timeline.tracks[index], ev.Ended(time))
        for table in (self._live, self._requests, self._controls, self._open):
            table.clear()
        self._repeats = Repeats()


def make_fatal(refusal: Refusal) -> None:
    """Put a refused request among the ops, as memory that the job needs. The card's story ends there."""
    request, track = refusal.request, refusal.request.track
    request.refused = True
    track.ops[refusal.position] = _new_slot(request)
    track.end = refusal.position + 1


def _new_slot(request: Request) -> int:
    request.slots += 1
    request.track.slots.append(request)
    return len(request.track.slots) - 1
