"""Narrows a log of any size down to the parts that may hold a failure, in one pass over its bytes."""

import codecs
import itertools
from collections.abc import Iterator

from whyoom.core.errors import WhyoomError
from whyoom.core.inputs import Input
from whyoom.core.units import KIB

READ_WHOLE = 512 * KIB
_BEFORE, _AFTER = 48 * KIB, 24 * KIB  # room for a deep traceback, and for other ranks

# Phrases are sought only in pieces that have their key. Most messages hold several, so a wrapped line loses none.
_PHRASES = {
    b"out of memory": (b"out of memory", b"out of memory. tried", b"error: out of memory"),
    b"out_of_": (b"out_of_memory", b"out_of_device_memory", b"out_of_resources"),
    b"memory": (
        b"outofmemory", b"memoryerror", b"not enough memory", b"allocate memory", b"low on memory", b"memory pressure",
        b"shared memory", b"memory limit", b"memory (12)", b"resource: memory", b"memory_utilization`",
        b"desired gpu memory", b"no gpu memory", b"out of gpu memory", b"pre-allocated memory",
    ),
    b"alloc": (
        b"tried to allocate", b"unable to allocate", b"already allocated", b"allocated by pytorch", b"alloc_failed",
        b"allocation_failed", b"allocation on device", b"allocation failed", b"fail to allocate", b"cuda calloc",
        b"cuda malloc", b"cuda host alloc",
        b"failed to allocate", b"bad_alloc", b"cachingallocator.cpp\"", b"cachingallocator.cpp\\\"",
    ),
    b"kill": (
        b"oom-kill", b"oom_kill", b"oomkill", b"killed process", b"signal: killed", b"(sigkill)", b"killed\n",
        b"killed\r", b" killed  ", b"sigkill",
    ),
    b"time limit": (b"due to time limit", b"run time limit"),
    b"out of resource": (b"out of resource",),
    b"object store is": (b"object store is full",),
    b"executable batch": (b"no executable batch",),
    b"cpu or ": (b"cpu or the disk", b"cpu or disk"),
    b"</torch_": (b"file </torch_",),
    b"paging file": (b"paging file is too small",),
    b"_not_init": (b"status_not_initialized",),
    b"able to find a": (b"able to find a valid cudnn", b"able to find an engine"),
    b"with error 2": (b"failed with error 2",),
    b"buffer size": (b"invalid buffer size",),
}  # fmt: skip
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROLS = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])  # those that terminal output has no use for


def around_failures(source: Input) -> tuple[list[str], bool]:
    """The parts, in order, and whether they are the whole.

    Of a long log, only the end, and the first and the last place of each phrase, are kept. So neither memory nor the
    close reading grows with it, and a flood of one warning cannot hide another message.
    """
    pieces = _utf8(source)
    start = b""
    for piece in pieces:
        start += piece
        if len(start) > READ_WHOLE:
            return [_decode(part) for part in _joined(_windows(itertools.chain([start], pieces)))], False
    return [_decode(start)], True


def _utf8(source: Input) -> Iterator[bytes]:
    head = source.head[:4096]
    encoding = next((name for mark, name in _MARKS if head.startswith(mark)), None)
    if encoding is None and b"\0" in head:
        even, odd = head[::2].count(0), head[1::2].count(0)
        if max(even, odd) * 5 > len(head) * 2 and min(even, odd) * 20 < len(head):
            encoding = "utf-16-be" if even > odd else "utf-16-le"
    if encoding:
        return (text.encode() for text in codecs.iterdecode(source.pieces(), encoding, "replace"))
    if not head.strip(b"\0") or len(head) - len(head.translate(None, _CONTROLS)) > 8 + len(head) // 20:
        raise WhyoomError(f"{source.name} is binary: not a log, not a PyTorch snapshot and not a whyoom capture.")
    # PowerShell's >> adds UTF-16 to a file in any encoding. Without its zeros, that is readable too.
    return (piece.replace(b"\0", b"") for piece in source.pieces())


def _windows(pieces: Iterator[bytes]) -> list[tuple[int, bytes]]:
    """Each with its offset in the log."""
    first: dict[bytes, tuple[int, bytes]] = {}
    last: dict[bytes, tuple[int, bytes]] = {}
    data, offset, searched = b"", 0, 0
    for piece in itertools.chain(pieces, [None]):
        data += piece or b""
        end = len(data) if piece is None else len(data) - _AFTER  # the rest waits for what follows it
        if piece is not None and end - searched < _BEFORE:
            continue
        lower = data[searched : end + 64].lower()
        for phrase in (phrase for key, phrases in _PHRASES.items() if key in lower for phrase in phrases):
            if phrase in lower:
                last[phrase] = _window(data, offset, searched + lower.rfind(phrase))
                if phrase not in first:
                    first[phrase] = _window(data, offset, searched + lower.find(phrase))
        dropped = max(0, end - _BEFORE)
        data, offset, searched = data[dropped:], offset + dropped, end - dropped
    return sorted([*first.values(), *last.values(), (offset, data)])


def _window(data: bytes, offset: int, hit: int) -> tuple[int, bytes]:
    start = max(0, hit - _BEFORE)
    return offset + start, data[start : hit + _AFTER]


def _joined(windows: list[tuple[int, bytes]]) -> list[bytes]:
    parts: list[bytes] = []
    end = -1
    for start, data in windows:
        if start > end:
            parts.append(data)
        else:
            parts[-1] += data[end - start :]
        end = max(end, start + len(data))
    return parts


def _decode(data: bytes) -> str:
    """Line by line if need be, since one log may have writers with different encodings."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return "".join(map(_decode_line, data.splitlines(keepends=True)))


def _decode_line(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", "replace")
