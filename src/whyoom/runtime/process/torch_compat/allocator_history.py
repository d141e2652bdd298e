"""The allocator's trace and counters. A device's *position* is how many blocks it has handed out and taken back."""

import functools
import inspect
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from whyoom.core.capture.reader import collector_paused

RING = 1 << 16  # entries kept on each device: a few tenths of a second of the fastest loop
COUNTED = ("alloc", "free_requested")  # the actions that move the position

Entry = dict[str, Any]
_C: Any = torch._C
_stats, _snapshot = _C._cuda_memoryStats, _C._cuda_memorySnapshot
_OPTIONS = inspect.signature(torch.cuda.memory._record_memory_history).parameters
_CLEARS_ITSELF = "clear_history" in _OPTIONS
_switch = _C._cuda_record_memory_history  # before anything wraps it


class Counters(NamedTuple):
    position: int
    allocated: int
    reserved: int
    peak_allocated: int
    peak_reserved: int


class Batch(NamedTuple):
    positions: list[int]  # on each device, after the last entry of its trace
    traces: list[list[Entry]]
    segments: list[Entry]
    options: str | None


class History:
    def __init__(self, devices: int) -> None:
        self.devices = range(devices)
        self.lent = _C._cuda_isHistoryEnabled()  # the script has history on for itself, so it is not ours to clear
        self._forgotten: Counter[int] = Counter()
        self._on, self._off = _switch_calls()
        self._clear = (self._on,) if _CLEARS_ITSELF else (self._off, self._on)
        self._starter: int | None = None
        takes_pool = "mempool_id" in inspect.signature(torch.cuda.memory_snapshot).parameters
        self._snapshot = functools.partial(_snapshot, *[None] * takes_pool)

    def start(self) -> None:
        if not self.lent:
            self._starter = threading.get_ident()
            self._on()

    def stop(self) -> None:
        # On another thread than the one that turned it on, torch would print a warning. The ring does no harm.
        if not self.lent:
            _in_one_go([self._off] if self._starter == threading.get_ident() else self._clear)

    def position(self, device: int) -> int:
        return self._position(device, _stats(device))

    def counters(self, device: int) -> Counters:
        stats = _stats(device)
        allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
        position = self._position(device, stats)
        return Counters(position, allocated["current"], reserved["current"], allocated["peak"], reserved["peak"])

    def before_counts_reset(self, device: int) -> None:
        if device in self.devices:
            self._forgotten[device] = self.position(device)

    def take(self) -> Batch:
        """The trace since the last call, or as much of it as the ring has held."""
        count = len(self.devices)
        reads = [functools.partial(_stats, device) for device in self.devices]
        # A request takes the GIL to gather its stack, so none gets between calls that are all made from C. The first
        # reads only give time to one that is already past that point.
        calls = [*reads, *reads, self._snapshot, *(() if self.lent else self._clear)]
        # Naming frames would otherwise import the compiler, for seconds, and run Python code of its.
        names = vars(torch)
        compiler = names.get("_inductor")
        with collector_paused():
            try:
                _, *results = _in_one_go([functools.partial(names.update, _inductor=None), *calls, _restorer(compiler)])
            except Exception:
                _restorer(compiler)()
                raise
        snapshot = results[2 * count]
        return Batch(
            [self._position(device, results[count + device]) for device in self.devices],
            snapshot["device_traces"],
            snapshot["segments"],
            snapshot.get("allocator_settings", {}).get("PYTORCH_CUDA_ALLOC_CONF"),
        )

    def _position(self, device: int, stats: dict[str, Any]) -> int:
        counts = stats["allocation"]["all"]
        return int(counts["allocated"] + counts["freed"] + self._forgotten[device])


def _in_one_go(calls: Iterable["functools.partial[Any]"]) -> list[Any]:
    return list(map(functools.partial.__call__, calls))


def _restorer(compiler: object) -> "functools.partial[Any]":
    names = vars(torch)
    if compiler is None:
        return functools.partial(names.pop, "_inductor", None)
    return functools.partial(names.update, _inductor=compiler)


@functools.cache
def _switch_calls() -> tuple["functools.partial[None]", ...]:
    """The calls into C that turn our history on and off. Their arguments differ by release, so torch supplies them."""
    record: Callable[..., None] = torch.cuda.memory._record_memory_history
    # Stacks of frees are of no use here, and leaving them out halves the cost.
    options: dict[str, Any] = {"context": "alloc", "stacks": "python", "max_entries": RING}
    if _CLEARS_ITSELF:
        options["clear_history"] = True
    if "skip_actions" in _OPTIONS:
        options["skip_actions"] = ["free_completed", "segment_alloc", "segment_map", "snapshot"]
    calls: list[functools.partial[None]] = []
    present = _C._cuda_record_memory_history
    _C._cuda_record_memory_history = lambda *arguments: calls.append(functools.partial(_switch, *arguments))
    try:
        record("all", **options)
        record(None, stacks="python")
    finally:
        _C._cuda_record_memory_history = present
    return tuple(calls)
