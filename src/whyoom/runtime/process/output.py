"""The writer of a recorded process."""

import contextlib
import os
import sys
from collections.abc import Callable

from whyoom.core.capture.events import Crashed, Ended, Event, Holder, Phase, Tag
from whyoom.core.capture.writer import Writer

_ORDERED = frozenset({Phase, Tag, Holder, Crashed, Ended})


class RecordingWriter(Writer):
    """Requests reach the capture in batches, some time after they are made. So the events whose place among them
    matters go to the recording, which puts them in order. A file that cannot be written never fails the job."""

    def __init__(self, path: str, clock: int) -> None:
        try:
            super().__init__(path, clock)
        except OSError:  # a child that outlives a `with record()` block, whose capture is gone
            super().__init__(os.devnull, clock)
        self.order: Callable[[Event], object] | None = None
        self.phases: list[Phase] = []  # begun and not ended
        self._closed = False

    def write(self, event: Event) -> None:
        order, kind = self.order, type(event)
        if type(event) is Phase:
            follow(self.phases, event)
        if order is not None and kind in _ORDERED:
            order(event)
        if kind is not Phase and kind is not Tag and (order is None or kind is not Holder):
            self.put(event)

    def put(self, event: Event) -> None:
        """Write it now."""
        super().write(event)

    def close(self) -> None:
        """What comes later is dropped: the observer stays in place after a `with record()` block."""
        super().close()
        self._closed = True

    def _send(self, data: bytes) -> None:
        try:
            if not self._closed:
                super()._send(data)
        except OSError as error:
            self._closed = True
            with contextlib.suppress(Exception):
                print(f"whyoom: cannot write the capture ({error.strerror}). The job goes on.", file=sys.stderr)


def follow(phases: list[Phase], event: Phase) -> None:
    """Keep a list of the phases that have begun and not ended."""
    if event.begins:
        phases.append(event)
    elif begun := [phase for phase in phases if phase.name == event.name]:
        phases.remove(begun[-1])
