"""Counts this process's sizeable host arrays at their declared size, and measures the rest of its RAM.

The capture gets a `HostUse` for the fullest moment since the last one, when that differs from the last.
"""

import _thread
import atexit
import contextlib
import functools
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import whyoom.core.capture.writer  # noqa: F401  (a fork while our thread imports it would hang the child)
from whyoom.core.units import GIB, KIB, MIB
from whyoom.runtime.host import pages
from whyoom.runtime.host.origins import Origin
from whyoom.runtime.process import session

SIZEABLE = 512 * KIB  # smaller arrays are in the measured rest

_TICK_SECONDS = 0.25
_LINES_WRITTEN = 24
_LARGEST_MEASURED = 64 * GIB  # beside such an array, the little that is written to it does not matter


@dataclass(eq=False)
class Array:
    origin: Origin
    size: int
    shape: Sequence[int]
    dtype: str
    address: Callable[[], int | None]  # None once it is freed, and 0 for one that only the real run has
    filled: bool  # False while the real run, too, would hold only the pages written so far
    written: int = 0


class _Ledger:
    def __init__(self, *, forked: bool) -> None:
        self.copying: list[None] = []
        self._forked, self._finished = forked, False
        self._lock = _thread.RLock()
        self._live: list[Array] = []
        self._total = self._unchecked = 0
        self._fullest: list[Array] = []
        self._most = self._record = 0
        self._rest = self._lower_rest = 0
        self._next_measure = 0.0
        self._said = (-GIB, 0, 0)

    def add(self, array: Array) -> None:
        with self._lock:
            self._live.append(array)
            self._total += array.size
            self._unchecked += array.size
            if len(self._live) > 256 and 100 * self._unchecked < self._total:
                return
            self._drop_freed()
            # In `self.x = np.zeros(...)` the old array goes before the new one is written to.
            if array.filled or not any((a.origin, a.size) == (array.origin, array.size) for a in self._live[:-1]):
                self._note_if_fullest()
                if self._total > 1.1 * self._record + 64 * MIB:
                    self._write()

    def tick(self) -> None:
        with self._lock:
            if self._finished:
                return
            self._drop_freed()
            self._note_if_fullest()
            self._write()
            self._fullest, self._most = list(self._live), self._total
            if session.settings.mode == "simulate" and self._total > GIB:
                _stop_if_ram_is_gone()

    def finish(self) -> None:
        with self._lock:
            self._next_measure = 0.0
            self.tick()
            self._finished = True

    def _drop_freed(self) -> None:
        self._live = [array for array in self._live if array.address() is not None]
        self._total, self._unchecked = sum(array.size for array in self._live), 0

    def _note_if_fullest(self) -> None:
        if self._total >= self._most:
            self._fullest, self._most = list(self._live), self._total

    def _measure(self) -> None:
        began = time.thread_time()
        rest = pages.in_use(forked=self._forked)
        for array in self._live:
            address = array.address()
            if address and array.size <= _LARGEST_MEASURED:
                array.written = sum(end - start for start, end in pages.written(address, array.size))
            rest -= array.written if array.address() is not None else array.size
        if not self.copying:
            rest = max(rest, self._rest // 2, 0)  # an array freed meanwhile may never have been written
            self._rest, self._lower_rest = rest, min(rest, self._rest or rest)
        self._next_measure = time.process_time() + 50 * (time.thread_time() - began)

    def _write(self) -> None:
        if time.process_time() >= self._next_measure:
            self._measure()
        arrays, total, rest = self._fullest, self._most, self._lower_rest
        if self._total + self._rest > total + rest:
            arrays, total, rest = self._live, self._total, self._rest
        self._record = max(self._record, total)
        figures = (rest, total, _unfilled(arrays))
        if any(abs(new - old) > MIB + old // 100 for new, old in zip(figures, self._said, strict=True)):
            self._said = figures
            from whyoom.core.capture.events import HostUse

            session.write(HostUse, *figures, _lines(arrays))
            session.flush()


def _stop_if_ram_is_gone() -> None:
    """A mapping that the script really fills would end with the system killing something."""
    import psutil

    machine = psutil.virtual_memory()
    if machine.available < machine.total // 12 and pages.in_use(forked=False) > machine.total // 2:
        text = "The script was about to fill this machine's RAM, so it was stopped."
        session.doubt("host-ram", text, next="Try smaller host buffers.")
        session.stop()


def _unfilled(arrays: list[Array]) -> int:
    return sum(array.size - array.written for array in arrays if not array.filled)


def _lines(arrays: list[Array]) -> list[Any]:
    groups: dict[Origin, list[Array]] = defaultdict(list)
    for array in arrays:
        groups[array.origin].append(array)
    sizes = {origin: sum(array.size for array in group) for origin, group in groups.items()}
    lines = []
    for origin in sorted(sizes, key=sizes.__getitem__, reverse=True)[:_LINES_WRITTEN]:
        group = groups[origin]
        largest = max(group, key=lambda array: array.size)
        figures = {"bytes": sizes[origin], "count": len(group), "unfilled": _unfilled(group)}
        lines.append(origin._asdict() | figures | {"shape": list(largest.shape), "dtype": largest.dtype})
    return lines


_ledger: _Ledger


@functools.cache
def start() -> None:
    _begin(forked=False)
    os.register_at_fork(after_in_child=lambda: _begin(forked=True))
    atexit.register(lambda: _ledger.finish())


def add(array: Array) -> None:
    with contextlib.suppress(OSError):  # such as a full disk, which is not the script's concern
        _ledger.add(array)


def add_absent(origin: Origin, size: int, shape: Sequence[int], dtype: str, is_held: Callable[[], bool]) -> None:
    """What only the real run has."""
    add(Array(origin, size, shape, dtype, lambda: 0 if is_held() else None, filled=True))


@contextlib.contextmanager
def copying() -> Iterator[None]:
    """While an array is being made that will be added, so that it is not measured as well."""
    under_way = _ledger.copying
    under_way.append(None)
    try:
        yield
    finally:
        under_way.pop()


def _begin(*, forked: bool) -> None:
    global _ledger
    _ledger = _Ledger(forked=forked)
    with contextlib.suppress(RuntimeError):  # refused while the interpreter shuts down
        _thread.start_new_thread(_keep_ticking, (_ledger,))


def _keep_ticking(ledger: _Ledger) -> None:
    began = time.monotonic()
    with contextlib.suppress(OSError):
        while True:
            time.sleep(max(_TICK_SECONDS, (time.monotonic() - began) / 200))  # so a job of days writes little
            ledger.tick()
