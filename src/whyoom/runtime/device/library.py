"""The library in `native`, as Python sees it. The structures mirror library.h."""

import ctypes
import struct
from collections.abc import Iterator
from ctypes import c_int64
from typing import Any

ALLOCATED, FREED, GREW, RELEASED, CONTEXT, OUTSIDE, MANAGED, LAUNCHED, TOUCHED, UPLOADED, UNKNOWN = range(11)
LOGGED, NOTABLE, CAPTURING, LAUNCHES = range(4)  # places in `counters`

Event = tuple[int, int, int, int, int]  # kind, device, and three figures
Answer = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(c_int64))

_EVENT = struct.Struct("5q")
_NUMBERS = "captures cards capacity strict uncached version architecture properties_size workspace optional"


class _State(ctypes.Structure):
    _fields_ = (
        ("counters", c_int64 * 4),
        *((name, c_int64) for name in _NUMBERS.split()),
        ("allocator_code", c_int64 * 2),
        ("torch_code", c_int64 * 2),
        ("room", c_int64 * 64),
        ("used", c_int64 * 64),
        ("attributes", ctypes.c_int32 * 256),
        ("properties", ctypes.c_ubyte * 1032),
        ("log", ctypes.c_size_t),
        ("ask_python", Answer),
    )


class _Symbol(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("base", c_int64), ("name", ctypes.c_char_p), ("address", c_int64))


native: Any = ctypes.PyDLL(None)  # it is preloaded, and none of its calls waits
native.whyoom_refused.restype, native.whyoom_kernel_name.restype = ctypes.c_size_t, ctypes.c_char_p
state = _State.in_dll(native, "whyoom_state")
counters = memoryview(state.counters).cast("B").cast("q")  # several times faster to read than a field
torch_functions = (ctypes.c_size_t * 3).in_dll(native, "whyoom_torch")

_most_events = native.whyoom_start()
if not _most_events:
    raise MemoryError("whyoom has no address space for its log. Raise `ulimit -v`.")
_log = memoryview((ctypes.c_char * (_most_events * _EVENT.size)).from_address(state.log))


def events(start: int, end: int) -> Iterator[Event]:
    return _EVENT.iter_unpack(_log[start * _EVENT.size : end * _EVENT.size])


def code_range(path: str) -> tuple[int, int]:
    """Where a loaded library lies."""
    with open("/proc/self/maps", "rb") as maps:
        spans = [line.split()[0].split(b"-") for line in maps if line.rstrip(b"\n").endswith(path.encode())]
    return int(spans[0][0], 16), int(spans[-1][1], 16)


def symbol_at(address: int) -> tuple[str, str]:
    """The file and the exported function that hold this code. Either may be empty."""
    found = _Symbol()
    native.dladdr(c_int64(address), ctypes.byref(found))
    return (found.file or b"").decode(errors="replace"), (found.name or b"").decode(errors="replace")
