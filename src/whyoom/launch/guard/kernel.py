"""Linux's calls that Python does not wrap."""

import ctypes
import os
import struct
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: Any) -> int:
    """A function of the C library. Raises OSError if it fails."""
    plain = (os.fsencode(each) if isinstance(each, str) else each for each in arguments)
    result = getattr(_libc, name)(*(ctypes.c_long(each) if isinstance(each, int) else each for each in plain))
    if result < 0:
        raise error(ctypes.get_errno())
    return int(result)


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


# The guard calls these for each path that the job names, so they take the shortest way.
ptrace = _libc.ptrace
ptrace.argtypes, ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long
_buffer = ctypes.create_string_buffer(4096)
_ours, _theirs = (ctypes.c_ulong * 2)(ctypes.addressof(_buffer), 0), (ctypes.c_ulong * 2)()
_ONE, _NONE = ctypes.c_ulong(1), ctypes.c_ulong(0)


def read_memory(process: int, address: int, size: int) -> bytes:
    """Up to a page, or less where the memory ends. For one thread at a time."""
    _theirs[0] = address
    _theirs[1] = _ours[1] = min(size, len(_buffer))
    if (count := _libc.process_vm_readv(process, _ours, _ONE, _theirs, _ONE, _NONE)) < 0:
        raise error(ctypes.get_errno())
    return ctypes.string_at(_buffer, count)


def write_memory(process: int, address: int, data: bytes) -> None:
    buffer = ctypes.create_string_buffer(data)
    ours, theirs = (struct.pack("2Q", start, len(data)) for start in (ctypes.addressof(buffer), address))
    call("process_vm_writev", process, ours, 1, theirs, 1, 0)


def process_of(thread: int) -> int:
    with open(f"/proc/{thread}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("Tgid:"))
