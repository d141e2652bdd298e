"""Memory that costs nothing until it is written. The calls that differ between Linux and macOS are all here."""

import ctypes
import mmap
import os
import re
import sys
import tempfile
from collections.abc import Iterable
from typing import IO

PAGE = mmap.PAGESIZE

_LINUX = sys.platform == "linux"
_FIXED = 0x10
_PRIVATE = mmap.MAP_PRIVATE | (0x4000 if _LINUX else 0)  # Linux's MAP_NORESERVE; macOS reserves nothing anyway
_PAGES_PER_READ = 1 << 18
# From the top byte of an entry in Linux's page map: present or swapped out, and not a file's page.
_IS_OWN = bytes(bool(flags & 0xC0) and not flags & 0x20 for flags in range(256))

_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)


class Reservation(mmap.mmap):
    """Private pages of zeros, which may be far larger than the machine."""

    def __new__(cls, size: int) -> "Reservation":
        return super().__new__(cls, -1, size, flags=_PRIVATE)


class Ring(Reservation):
    """The same `period` bytes, a whole number of pages, over and over. What is written shows in every repeat."""

    def fold(self, address: int, period: int) -> None:
        with _memory_file() as file:
            file.truncate(period)
            for start in range(0, len(self), period):
                _replace(address + start, min(period, len(self) - start), mmap.MAP_SHARED, file.fileno(), 0)


def _memory_file() -> IO[bytes]:
    """Conda's Pythons are built without `memfd_create`."""
    return open(os.memfd_create("whyoom"), "wb") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


class Tile:
    """A whole number of pages of content, held once however often it is laid."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._file = _memory_file()
        self.size = sum(map(self._file.write, pieces))
        self._file.flush()

    def __del__(self) -> None:
        self._file.close()

    def lay(self, address: int, size: int, start: int = 0) -> None:
        """Fill a `Reservation` with copies, the first from byte `start`. A page is copied only when written."""
        done = 0
        try:
            while done < size:
                length = min(self.size - start, size - done)
                _replace(address + done, length, _PRIVATE, self._file.fileno(), start)
                done, start = done + length, 0
        except OSError:  # a process that keeps all the mappings it may have can no longer allocate
            clear(address, done)
            raise


def clear(address: int, size: int) -> None:
    """Zero private memory by giving its pages back."""
    head = min(-address % PAGE, size)
    tail = (size - head) % PAGE
    if size > head + tail:
        _replace(address + head, size - head - tail, _PRIVATE | mmap.MAP_ANON, -1, 0)
    ctypes.memset(address, 0, head)
    ctypes.memset(address + size - tail, 0, tail)


def written(address: int, size: int) -> list[tuple[int, int]]:
    """The stretches, as offsets, that may have been written to. All of it, where the system does not tell."""
    first = address // PAGE
    count = -(-(address + size) // PAGE) - first
    stretches = []
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as table:
            table.seek(8 * first)
            for done in range(0, count, _PAGES_PER_READ):
                wanted = 8 * min(_PAGES_PER_READ, count - done)
                entries = table.read(wanted)
                if len(entries) != wanted:
                    return [(0, size)]
                own, base = entries[7::8].translate(_IS_OWN), (first + done) * PAGE - address
                if b"\1" in own:
                    runs = re.finditer(b"\1+", own)
                    stretches += [(max(0, base + r.start() * PAGE), min(size, base + r.end() * PAGE)) for r in runs]
    except OSError:
        return [(0, size)]
    return stretches


def in_use(*, forked: bool) -> int:
    """This process's own RAM. Files, and the pages that a forked process shares with its parent, are left out."""
    try:
        with open("/proc/self/smaps_rollup") as file:
            fields = {name: 1024 * int(size) for name, size in re.findall(r"(\w+): +(\d+) kB", file.read())}
        return fields["Private_Dirty"] if forked else fields["Anonymous"] + fields.get("Pss_Shmem", 0)
    except (OSError, KeyError):
        import psutil

        return int(psutil.Process().memory_full_info().uss)


def _replace(address: int, size: int, flags: int, descriptor: int, offset: int) -> None:
    if _mmap(address, size, mmap.PROT_READ | mmap.PROT_WRITE, flags | _FIXED, descriptor, offset) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def period(count: int, at_least: int = 0) -> int:
    """Elements in the tile for an array of `count`: few enough to make quickly, and enough to need few mappings.

    It is a prime number of pages in any type, so that rows of the usual widths do not repeat in step with it.
    """
    choices = [prime * PAGE for prime in (17, 67, 257, 1031, 4099, 8209, 16411)]
    wanted = max(at_least, min(count // 32, choices[3]), count // 8192)
    return next((choice for choice in choices if choice >= wanted), choices[-1])
