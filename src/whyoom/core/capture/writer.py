"""Appends one process's events to a capture, one JSON array to a line.

All processes append to the same file, each in batches that name it. A batch is a single write, so batches never
interleave, and the file is whole at every moment without a step that combines anything at the end.
"""

import dataclasses
import json
import os
import threading
import time
from collections.abc import Callable, Iterable

from whyoom.core import secrets
from whyoom.core.capture.events import CODES, FORMAT, PROCESS_CODE, VERSION, Crashed, Doubt, Event, Header, Note, Site

BATCH_LINES = 4096

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def create(path: str, header: Header) -> None:
    """Start a capture, replacing any file at `path`."""
    header = dataclasses.replace(header, argv=secrets.in_words(header.argv), options=secrets.in_words(header.options))
    with open(path, "w", encoding="ascii") as file:
        file.write(json.dumps({"format": FORMAT, "version": VERSION, **dataclasses.asdict(header)}) + "\n")


class Writer:
    """Safe to call from any thread. Events wait in memory until `flush`, or until there are a few thousand."""

    def __init__(self, path: str, clock: int, pid: int | None = None) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        # The leading line end closes a line that a killed process left unfinished.
        self._opening = f'\n["{PROCESS_CODE}",{os.getpid() if pid is None else pid}]\n'
        self._lines: list[str] = []
        self._flushing = threading.RLock()
        ticks = time.monotonic_ns
        self.now: Callable[[], int] = lambda: (ticks() - clock) // 1000

    def write(self, event: Event) -> None:
        fields: Iterable[object] = event
        if isinstance(event, Site):
            fields = event._replace(source=event.source and secrets.in_text(event.source))
        elif isinstance(event, Crashed | Note | Doubt):
            fields = [secrets.in_text(each) if isinstance(each, str) else each for each in event]
        self._lines.append(_encode((CODES[type(event)], *fields)))
        if len(self._lines) >= BATCH_LINES:
            self.flush()

    def alloc(self, block: int, device: int, size: int, stream: int, site: int, shape: int) -> None:
        """Write an `Alloc` at the present time, several times faster than `write`."""
        self._lines.append(f'["a",{self.now()},{block},{device},{size},{stream},{site},{shape}]')
        if len(self._lines) >= BATCH_LINES:
            self.flush()

    def free(self, block: int) -> None:
        """Write a `Free` at the present time."""
        self._lines.append(f'["f",{self.now()},{block}]')

    def alloc_at(self, time: int, block: int, device: int, size: int, stream: int, site: int, shape: int) -> None:
        self._lines.append(f'["a",{time},{block},{device},{size},{stream},{site},{shape}]')

    def free_at(self, time: int, block: int) -> None:
        self._lines.append(f'["f",{time},{block}]')

    def flush(self) -> None:
        with self._flushing:
            batch = self._lines[:]
            if not batch:
                return
            del self._lines[: len(batch)]  # other threads may be appending
            self._send((self._opening + "\n".join(batch) + "\n").encode())

    def _send(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._descriptor, data) :]

    def close(self) -> None:
        self.flush()
        os.close(self._descriptor)
