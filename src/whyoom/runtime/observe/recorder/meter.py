"""One device's measured figures: its peaks, whatever the script resets, and what lies outside its allocator."""

import time
from collections.abc import Callable

from whyoom.core.capture.events import Event, Measured, Outside
from whyoom.runtime.observe.recorder.outside import JUMP, Gauge, Reading
from whyoom.runtime.process import session
from whyoom.runtime.process.torch_compat import observing
from whyoom.runtime.process.torch_compat.allocator_history import Counters, History

_FREE_WRITES = 500  # after which only a new high, by a hundredth, is written
_PATIENCE = 50  # times as long as a reading takes, between readings that nothing calls for


class Meter:
    def __init__(self, history: History, device: int, number: int, emit: Callable[[Event], None]) -> None:
        self._history, self.device, self._number, self._emit = history, device, number, emit
        self.now = start = history.counters(device)
        self.allocated, self.reserved = start.allocated, start.reserved  # the peaks
        # Inside `with record()`, torch's peaks may be from before. They say nothing until they are passed.
        self._earlier = start if start.peak_allocated > start.allocated else None
        self.exact = self._earlier is None
        self.reading: Reading | None = None
        self._gauge: Gauge | None = None
        self._next_reading = 0.0
        self._most_used = self._most_held = self._programs = 0
        self._largest_jump, self._site = 0, -1
        self._written: dict[str, int] = {}
        self._writes = 0
        self._told = Measured(0, number, 0, 0, 0, 0, False)

    def read_counters(self) -> Counters:
        self.now = now = self._history.counters(self.device)
        earlier = self._earlier
        self.exact |= earlier is not None and now.peak_allocated > earlier.peak_allocated
        self.allocated = max(self.allocated, now.peak_allocated if self.exact or not earlier else now.allocated)
        is_ours = earlier is None or now.peak_reserved > earlier.peak_reserved
        self.reserved = max(self.reserved, now.peak_reserved if is_ours else now.reserved)
        return now

    def before_peaks_reset(self) -> None:
        self.read_counters()
        self._earlier = None

    def read_outside(self, site: Callable[[], int], *, at_leisure: bool = False) -> None:
        """`site` gives where the script is, which is asked only if memory has jumped."""
        began = time.monotonic()
        if (at_leisure and began < self._next_reading) or not observing.has_context(self.device):
            return
        gauge = self._gauge = self._gauge or Gauge(self.device, self._number)
        began = time.thread_time()
        before = self.read_counters()
        measured = gauge.measure()
        if self.read_counters().reserved != before.reserved:  # the allocator moved meanwhile
            return
        last, self.reading = self.reading, gauge.split(*measured, before.reserved)
        self._next_reading = time.monotonic() + _PATIENCE * (time.thread_time() - began)
        context, other, programs, used, _ = self.reading
        if (jump := other - (last.other if last else 0)) > self._largest_jump:
            self._largest_jump, self._site = jump, site() if jump >= JUMP else -1
        self._most_used = max(self._most_used, used, self.reserved + context + other)
        if (held := before.reserved + context + other) >= self._most_held:
            self._most_held, self._programs = held, programs
        if context or before.position:
            self._write_outside("context", context, -1)
        if other or "other" in self._written:
            self._write_outside("other", other, self._site)

    def tell(self, put: Callable[[Event], None], *, exactly: bool = False) -> None:
        """Write the peaks, if they have moved enough to be worth a line."""
        told = self._told
        now = Measured(0, self._number, self.allocated, self.reserved, self._most_used, self._programs, self.exact)
        pairs = (now.allocated, told.allocated), (now.reserved, told.reserved), (now.used, told.used)
        if (any(new > old * 1.001 for new, old in pairs) or (exactly and now != told)) and (
            self.reserved or self._written
        ):
            self._told = now
            put(now._replace(time=session.writer().now()))

    def _write_outside(self, kind: str, size: int, site: int) -> None:
        written = self._written.get(kind)
        if self.reading and size != written and (self._writes < _FREE_WRITES or size > (written or 0) * 1.01):
            self._written[kind] = size
            self._writes += 1
            self._emit(Outside(session.writer().now(), self._number, kind, size, 0, self.reading.basis, site))
