"""Hears of each pass and optimizer step."""

import sys
from types import FrameType

from whyoom.core.settings import SPARED_WORK
from whyoom.runtime.device import meter
from whyoom.runtime.loops import compiling, gauge, net, reaching
from whyoom.runtime.loops.lanes import now
from whyoom.runtime.observe import holders
from whyoom.runtime.observe.activity import progress
from whyoom.runtime.process import frames, session

# In requests to the allocator.
_UNFOLLOWED, _UNSHORTENED = 100_000, 2_000_000  # with no turn of a loop that is followed
_AFTER_FAILING = 100_000  # with no new peak


class Listener:
    def __init__(self) -> None:
        self._scanned_at = 0
        self._turned: tuple[object, int, int] = (
            None,
            0,
            0,
        )  # the last turn that was seen, and the requests and passes then
        self._gained = 0, 0

    def begin(self, kind: str) -> None:
        tally = gauge.tally
        tally.passes += kind != "optimizer"
        tally.updates += kind != "forward"
        for loop in now.loops:
            loop.notice_pass()
        if kind == "forward":
            reaching.pause()
        if meter.in_use():
            self.look(sys._getframe(1))
            if not session.settings.full and not tally.passes % 4:
                self._mind_the_budgets(sys._getframe(1))

    def end(self, kind: str) -> None:
        if kind == "forward":
            reaching.resume()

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

    def _mind_the_budgets(self, frame: FrameType | None) -> None:
        requests, turn = gauge.read().requests, [(id(each), each.index) for each in now.loops[:1] + now.loops[-2:]]
        if self._gained[0] != gauge.highest or not gauge.is_doomed():
            self._gained = gauge.highest, requests
        if requests - self._gained[1] > _AFTER_FAILING:
            session.note("The job was stopped once it had failed, and its later steps showed nothing larger.")
            session.stop()
        if session.settings.spared and requests > 1.5 * SPARED_WORK:
            net.ask_again("spent", "")
        if turn != self._turned[0]:
            self._turned = turn, requests, gauge.tally.passes
        work, passes = requests - self._turned[1], gauge.tally.passes - self._turned[2]
        if work > _UNFOLLOWED and passes > 64 and (files := set(_plain_loops(frame)) - set(session.settings.looping)):
            for file in sorted(files):
                net.ask_again("looping", file)
        elif work > _UNSHORTENED and passes > 1000 and progress.steps:
            text = f"The job was stopped after {progress.steps:,} updates, in a loop that whyoom cannot shorten."
            session.doubt("loop", text, where=frames.caller(), next=net.FULL)
            session.stop()


def _plain_loops(frame: FrameType | None) -> list[str]:
    """The libraries' files with a loop that is running now, and was not rewritten."""
    found = []
    while frame is not None:
        code = frame.f_code
        is_plain = frames.owners[code.co_filename] == frames.LIBRARY and not compiling.is_rewritten(code)
        if is_plain and compiling.is_in_loop(code.co_filename, frame.f_lineno):
            found.append(code.co_filename)
        frame = frame.f_back
    return found
