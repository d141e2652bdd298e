"""One process's recording, from the start of CUDA on.

It is *detailed* at first: marks are made, and a thread writes out the trace as it comes. Once memory repeats it only
watches the counters, while the allocator keeps its latest requests in a ring. Something new brings the detail back,
beginning with what the ring holds.
"""

import _thread
import sys
import threading
import time
from dataclasses import dataclass
from types import FrameType
from typing import cast

import torch

from whyoom.core.capture import events as ev
from whyoom.core.catalog import overheads
from whyoom.runtime.observe import holders, modules
from whyoom.runtime.observe.labels import Form, Label
from whyoom.runtime.observe.recorder import cards
from whyoom.runtime.observe.recorder.guessing import Stack
from whyoom.runtime.observe.recorder.marks import Mark, Marker, address_of
from whyoom.runtime.observe.recorder.meter import Meter
from whyoom.runtime.observe.recorder.pace import BUDGET, Pace
from whyoom.runtime.observe.recorder.refusals import Refusals
from whyoom.runtime.observe.recorder.transcribing import BLOCK_BITS, Stamped, Tagged, Transcriber
from whyoom.runtime.observe.roles import Role
from whyoom.runtime.process import frames, session
from whyoom.runtime.process.frames import Line
from whyoom.runtime.process.output import RecordingWriter
from whyoom.runtime.process.safety import guarded
from whyoom.runtime.process.torch_compat import allocator_options, observing
from whyoom.runtime.process.torch_compat.allocator_history import RING, History

_POLL_SECONDS = 0.1
_HOLD_SECONDS = 2.0  # how long requests wait for the mark that ends their operator
_REST = 4  # times as long as a batch took, before the next


@dataclass(slots=True)
class Block:
    """As `roles` tracks it."""

    number: int
    tag: tuple[Role, str | None] | None
    form: Form
    tensor_id: int


class Recording:
    def __init__(self) -> None:
        self._out = out = cast(RecordingWriter, session.writer())
        self._numbers = cards.numbers(observing.device_count())
        self.history = History(len(self._numbers))
        self._meters = [Meter(self.history, *each, self._emit) for each in enumerate(self._numbers)]
        self._refusals = Refusals(out)
        self._transcriber: Transcriber = Transcriber(
            out, self._numbers, self._is_workspace, lambda request: self._refusals.take(self._transcriber, request)
        )
        self._marker, self._pace = Marker(self._add_mark), Pace()
        self._lock = threading.RLock()
        self._over = self.detailed = self._capturing = False
        self._in_use: list[int] = []  # the devices that marks are placed on
        self._blocks: dict[int, Block] = {}
        self._written_peak = self._steps = 0
        self._last_mark = self._next_batch = 0.0
        self._options = ""

    def start(self) -> None:
        self._configure(allocator_options.in_force())
        self.history.start()
        self._out.order = self._order
        self._wake()
        _thread.start_new_thread(self._keep_polling, ())  # bare, so that the script does not find it

    def finish(self) -> None:
        """Write all that is left, and stop."""
        with self._lock:
            if not self._over:
                self._measure()
                if self.detailed or self._peak() > self._written_peak:
                    self._name_holders()
                    self._write_batch()
                self._tell(exactly=True)
                self.abandon()

    def abandon(self, *, in_fork: bool = False) -> None:
        self._over, self.detailed, self._out.order = True, False, None
        self._marker.turn(False)
        if not in_fork:
            self.history.stop()

    def locate(self, tensor: torch.Tensor) -> Block | None:
        if not self.detailed or (address := address_of(tensor)) is None or tensor.is_nested:
            return None
        number = address >> BLOCK_BITS
        block = self._blocks.get(number)
        # Addresses come round again, so only a parameter keeps its tag. The transcriber drops tags that repeat.
        if block is None or block.tensor_id != id(tensor) or not isinstance(tensor, torch.nn.Parameter):
            block = self._blocks[number] = Block(number, None, Form(tuple(tensor.shape), tensor.dtype), id(tensor))
        return block

    def notice(self, thing: object) -> None:
        """Something is about to happen that, the first time, may need memory in a new way."""
        if self._pace.is_new(thing) and not self.detailed:
            with self._lock:
                self._wake()

    def before_peaks_reset(self, device: int) -> None:
        if device in self.history.devices:
            self._meters[device].before_peaks_reset()

    def set_capturing(self, capturing: bool) -> None:
        with self._lock:
            self._capturing = capturing

    def lend_history(self, lent: bool) -> None:
        """Call before the script turns its own history on or off."""
        with self._lock:
            self._sleep()
            self._measure()
            # The script's history is about to go, with what led to any new peak.
            if self.history.lent and self._peak() > self._written_peak:
                self._write_batch()
            self.history.stop()
            self.history.lent = lent

    def resume(self) -> None:
        """Call once the script has turned its own history on or off."""
        with self._lock:
            self.history.start()
            if self._pace.work <= BUDGET:
                self._wake()

    def set_fraction(self, fraction: float, device: int) -> None:
        with self._lock:
            site = self._site("set_per_process_memory_fraction", sys._getframe())
            self._emit(ev.Fraction(self._out.now(), self._numbers[device], fraction, site))

    def refused(self, device: int, segment: int, limit: int, free: int) -> None:
        """The allocator is about to raise."""
        with self._lock:
            refusals, meter = self._refusals, self._meters[device]
            refusals.count += 1
            self._measure(sys._getframe())
            outside = meter.reading.context + meter.reading.other if meter.reading else 0
            refusals.figures = ev.Refusal(
                time=0,
                requested=segment,
                allocated=meter.now.allocated,
                reserved=meter.now.reserved,
                held=meter.now.reserved + outside,
                free=free,
                limit=limit,
                programs=meter.reading.programs if meter.reading else 0,
                steps=self._steps,
            )
            if not refusals.too_many:
                self._tell(exactly=True)
                self._write_batch()
                if refusals.figures is not None:  # the script's own history keeps no trace
                    line = Line.of(*frames.innermost(sys._getframe()))
                    self._transcriber.add_refusal(device, segment, Stack(line, ("", 0), 0, False))
                    self._transcriber.write()
                self._pace.renew()
                self._name_holders()
                self._out.flush()

    def error_reached_python(self) -> None:
        with self._lock:
            self._refusals.reached_python(self._transcriber)

    @guarded
    def _order(self, event: ev.Event) -> None:
        if type(event) is ev.Tag:
            block = self._blocks.get(event.block)
            self._stamp(Tagged(event, block.form if block else None))
        elif type(event) is ev.Phase:
            self._marker.before_phase(event.name)
            self._steps += event.begins and event.name == "optimizer"
            self._stamp(event)
            self.notice((event.name, event.owner))
        elif type(event) is ev.Crashed:
            with self._lock:
                self._measure()
                self._write_batch()
                self._refusals.crashed(self._transcriber, event.message)
        elif type(event) is ev.Ended:
            self.finish()
        else:
            self._emit(event)

    def _emit(self, event: ev.Event) -> None:
        self._stamp(event) if self.detailed else self._out.put(event)

    def _stamp(self, what: Mark | Tagged | ev.Event) -> None:
        if self.detailed:
            position = self.history.position
            positions = {device: position(device) for device in self._in_use or self.history.devices}
            self._transcriber.stamped.append(Stamped(positions, what))

    def _add_mark(self, mark: Mark, first: bool) -> None:
        self._last_mark = time.monotonic()
        # A kernel takes its stack, and a library its buffers, at first use. Looking now finds the line.
        # The very first look is worth a wait, since later ones are judged against it.
        if first and self._lock.acquire(timeout=0 if any(meter.reading for meter in self._meters) else _HOLD_SECONDS):
            try:
                self._measure(sys._getframe())
            finally:
                self._lock.release()
        self._stamp(mark)

    def _keep_polling(self) -> None:
        while not self._over:
            with self._lock:
                if not self._over:
                    self._poll()
            time.sleep(_POLL_SECONDS)

    @guarded
    def _poll(self) -> None:
        self._measure(at_leisure=True)
        self._tell()
        pace, transcriber = self._pace, self._transcriber
        rose = [pace.is_new_peak(meter.device, meter.allocated) for meter in self._meters]
        if not self.detailed:
            # The script's own history may be too long to read at every rise.
            if any(rose) and not self.history.lent:
                self._wake()
            return
        unread = max(meter.now.position - transcriber.read[meter.device] for meter in self._meters)
        if (began := time.monotonic()) >= self._next_batch or unread > RING // 3:
            hold_tail = began - self._last_mark < _HOLD_SECONDS
            self._write_batch(hold_tail=hold_tail) if unread else transcriber.write(hold_tail=hold_tail)
            self._next_batch = time.monotonic() + _REST * (time.monotonic() - began)
        pace.work = transcriber.work
        pace.is_new(len(transcriber.tables.sites))
        if pace.repeats and (pace.work > BUDGET or all(meter.exact for meter in self._meters)):
            self._sleep()

    def _measure(self, frame: FrameType | None = None, *, at_leisure: bool = False) -> None:
        def site() -> int:
            return self._site("outside", frame or _main_frame())

        for meter in self._meters:
            meter.read_counters()
            if not self._capturing:  # a CUDA graph's capture forbids some calls, on any thread
                meter.read_outside(site, at_leisure=at_leisure)
        self._in_use = [meter.device for meter in self._meters if meter.now.position]

    def _tell(self, *, exactly: bool = False) -> None:
        for meter in self._meters:
            meter.tell(self._out.put, exactly=exactly)

    def _peak(self) -> int:
        return sum(meter.allocated for meter in self._meters)

    def _write_batch(self, *, hold_tail: bool = False, recent: bool = True) -> None:
        transcriber, steps, known = self._transcriber, self._transcriber.steps, any(self._transcriber.read)
        self._written_peak = self._peak()
        batch = self.history.take()
        self._configure(batch.options)
        if transcriber.add(batch, marked=self.detailed, recent=recent, cleared=not self.history.lent) and known:
            self._out.put(ev.Unwritten(self._out.now(), steps))
        transcriber.write(hold_tail=hold_tail)
        self._pace.work = transcriber.work

    def _wake(self) -> None:
        if self.detailed or self._over or self.history.lent:
            return
        self._measure(sys._getframe() if threading.current_thread() is threading.main_thread() else None)
        self._transcriber.stamped.clear()
        self._write_batch(recent=self._peak() > self._written_peak)
        self._blocks.clear()
        self.detailed = True
        self._transcriber.set_phases(self._out.phases[:])
        self._marker.turn(True)
        self._pace.renew()

    def _name_holders(self) -> None:
        """Of the variables that keep tensors. Backward's thread has no frames of the script's, so ask the main one."""
        self._wake()
        if self.detailed:
            modules.tag_all()
            holders.record(holders.scan(frames.innermost(sys._getframe())[0] or _main_frame()))
            self._transcriber.write()

    def _sleep(self) -> None:
        if self.detailed:
            self._write_batch()
            self.detailed = False
            self._marker.turn(False)
            self._transcriber.end_marks()

    def _configure(self, options: str | None) -> None:
        if options and options != self._options:
            self._options = options
            self._out.put(ev.Configure(self._out.now(), options))

    def _site(self, op: str, frame: FrameType | None) -> int:
        label = Label(op, "workspace", "setup", Line.of(*frames.innermost(frame)), None)
        return self._transcriber.tables.site(label, self._out.now())

    def _is_workspace(self, device: int, size: int) -> bool:
        return size == overheads.blas_workspace(session.settings.cards[self._numbers[device]])


def _main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)
