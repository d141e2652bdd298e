"""Hears of each pass and optimizer step."""

import sys
from types import FrameType

from whyoom.runtime.device import meter
from whyoom.runtime.loops import gauge, run
from whyoom.runtime.loops.dry import calls
from whyoom.runtime.loops.items import FULL
from whyoom.runtime.observe import holders
from whyoom.runtime.observe.activity import progress
from whyoom.runtime.process import frames, session

_FOLLOWED = 64  # the first so many updates, and passes, show which libraries run the job
_UNSEEN_UPDATES, _UNSEEN_WORK = 1000, 2_000_000


class Listener:
    def __init__(self) -> None:
        self._scanned_at = 0
        self._unseen = 0  # updates in a row outside any loop that can be shortened

    def begin(self, kind: str) -> None:
        tally = gauge.tally
        tally.passes += kind != "optimizer"
        tally.updates += kind != "forward"
        if not meter.in_use():
            return
        frame: FrameType | None = sys._getframe(1)
        self.look(frame)
        if session.settings.full:
            return
        if kind != "forward":
            self._stop_if_unseen()
        while frame is not None and kind == "backward" and tally.updates < _FOLLOWED:
            calls.follow(frame.f_code.co_filename)
            frame = frame.f_back

    def end(self, kind: str) -> None:
        pass

    def look(self, frame: FrameType | None) -> None:
        """Names the variables that hold memory whenever it has risen by half, once it is enough to matter."""
        if not meter.in_use():
            return
        if gauge.owed or gauge.told:
            gauge.read()
            gauge.tell_peak()
        if (allocated := meter.allocated()) > max(self._scanned_at * 1.5, meter.room() / 10):
            self._scanned_at = allocated
            holders.record(holders.scan(frame))

    def _stop_if_unseen(self) -> None:
        self._unseen = 0 if run.active.runs else self._unseen + 1
        if self._unseen % _UNSEEN_UPDATES == _UNSEEN_UPDATES - 1 and gauge.read().requests > _UNSEEN_WORK:
            text = f"The job was stopped after {progress.steps:,} updates, in a loop that whyoom cannot shorten."
            session.doubt("loop", text, where=frames.caller(), next=FULL)
            session.stop()
