"""Checks what was unpickled, and evens out the differences between versions of torch."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from whyoom.core.allocator.options import Options
from whyoom.importers.snapshots.unpickling import Refused

MOST_DEVICES = 256
_NOT_A_SNAPSHOT = "is a pickle, but not a PyTorch memory snapshot"


class Held(NamedTuple):
    """A block that was in use when the snapshot was taken."""

    size: int
    allocated: bool  # False once freed, while another stream still uses it
    frames: Any


class Segment(NamedTuple):
    size: int
    expandable: bool
    idle: int = 0  # bytes in free blocks


class Entry(NamedTuple):
    action: str
    address: int  # for "oom", the card's free memory
    size: int
    frames: Any


@dataclass
class Recording:
    """Of one device. Blocks and segments are by address."""

    blocks: dict[int, Held] = field(default_factory=dict)
    segments: dict[int, Segment] = field(default_factory=dict)
    trace: list[Entry] = field(default_factory=list)


def recordings(data: Any, containers: int) -> dict[int, Recording]:
    """For each device that was used."""
    segments, traces = (data.get("segments"), data.get("device_traces") or []) if type(data) is dict else (data, [])
    if type(segments) is not list or type(traces) is not list or len(traces) > MOST_DEVICES:
        raise Refused(_NOT_A_SNAPSHOT)
    found: dict[int, Recording] = {}
    try:
        # A pickle can name one list many times over, which would make little data a lot of work.
        if sum(len(segment["blocks"]) for segment in segments) + sum(map(len, traces)) > 1000 * 1000 + containers:
            raise Refused("repeats its own parts over a million times, which is the limit")
        for segment in segments:
            _add_segment(found.setdefault(_number(segment.get("device", 0), MOST_DEVICES), Recording()), segment)
        for device, trace in enumerate(traces):
            if entries := [_entry(entry) for entry in trace if entry["action"] not in ("snapshot", "annotate")]:
                found.setdefault(device, Recording()).trace = entries
    except (LookupError, TypeError, AttributeError):
        raise Refused(_NOT_A_SNAPSHOT if data is segments else "is a snapshot with parts missing or damaged") from None
    return dict(sorted(found.items()))


def options(data: Any) -> Options:
    try:
        return Options.parse(data["allocator_settings"]["PYTORCH_CUDA_ALLOC_CONF"][:1000])
    except (LookupError, TypeError, ValueError, AttributeError):  # before torch 2.3, or options that we do not know
        return Options()


def _number(value: Any, below: int = 1 << 64) -> int:
    if type(value) is not int or not 0 <= value < below:
        raise TypeError
    return value


def _address(value: Any) -> int:
    """Intel's addresses have the top bit set, and may be written as negative."""
    return _number(value + (1 << 64) if type(value) is int and value < 0 else value)


def _add_segment(recording: Recording, segment: dict[str, Any]) -> None:
    start = address = _address(segment["address"])
    idle = 0
    for block in segment["blocks"]:
        size = _number(block["size"])
        if block["state"] == "inactive":
            idle += size
        else:
            history = block.get("history")  # until torch 2.0, where blocks have no address either
            frames = history[0].get("frames") if history else block.get("frames")
            recording.blocks[address] = Held(size, block["state"] == "active_allocated", frames)
        address += size
    recording.segments[start] = Segment(_number(segment["total_size"]), segment.get("is_expandable") is True, idle)


def _entry(entry: dict[str, Any]) -> Entry:
    action = entry["action"]
    if type(action) is not str:
        raise TypeError
    address = _address(entry["device_free" if action == "oom" else "addr"])
    return Entry(action, address, _number(entry["size"]), entry.get("frames"))
