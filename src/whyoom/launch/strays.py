"""Finds processes of the job whose memory is not seen: they loaded torch without joining, or run a container."""

import contextlib
import os
import re
import time
from collections.abc import Iterator

import psutil

from whyoom.core import secrets
from whyoom.core.settings import Settings

_SECONDS = 0.4  # between looks; importing torch takes longer
_STARTING_SECONDS = 30
_TORCH = b"/libtorch_cpu.so"
_CONTAINER = r"(docker|podman)(-compose| compose| container)? (run|exec|up)\b"


class Strays:
    def __init__(self, settings: Settings, keeper: int) -> None:
        self._mark = os.fsencode(settings.membership_file)
        self._settings = settings
        self._keeper = keeper
        self._settled: set[tuple[int, str]] = set()  # with the command, since a process may exec another
        self._due = time.monotonic() + _SECONDS

    def look(self) -> Iterator[str]:
        """The command lines of new ones. Only Linux shows what a process has loaded."""
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _SECONDS
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(self._keeper).children(recursive=True):
                with contextlib.suppress(psutil.Error, OSError):
                    if command := self._command_if_stray(process):
                        yield command

    def left_in_background(self) -> str | None:
        """A Python that a shell did not wait for, and that has loaded torch or may yet."""
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(self._keeper).children(recursive=True):
                with contextlib.suppress(psutil.Error, OSError):
                    if os.path.exists(self._settings.stage_file("began", process.pid)):
                        is_young = time.time() - process.create_time() < _STARTING_SECONDS
                        if is_young or _TORCH in _maps(process):
                            return _command(process)[:80]
        return None

    def _command_if_stray(self, process: psutil.Process) -> str | None:
        command = _command(process)
        if (process.pid, command) in self._settled:
            return None
        if re.match(_CONTAINER, command):
            self._settled.add((process.pid, command))
            return command[:80]
        maps = _maps(process)
        joined = self._mark in maps
        if joined or _TORCH in maps:
            self._settled.add((process.pid, command))
        return command[:80] if _TORCH in maps and not joined else None


def _command(process: psutil.Process) -> str:
    return " ".join(map(os.path.basename, secrets.in_words(process.cmdline())))


def _maps(process: psutil.Process) -> bytes:
    with open(f"/proc/{process.pid}/maps", "rb") as file:
        return file.read()
