"""The terminal while the job runs: a progress line, and everything put back afterwards.

The script writes straight to the terminal, so we cannot know where its cursor is. The progress line therefore gets
the bottom row to itself, and the script's output scrolls in the rows above.
"""

import contextlib
import os
import termios
import time
from collections.abc import Iterator

from whyoom.core.units import format_size

_STDIN, _STDERR = 0, 2
_SAVE_CURSOR, _RESTORE_CURSOR = "\x1b7", "\x1b8"
_MAKE_ROOM = "\x1bD\x1b[A"  # down a row, scrolling if need be, and up again
_REDRAW_SECONDS = 0.25


class ProgressLine:
    def __init__(self) -> None:
        self.enabled = os.isatty(_STDERR) and os.environ.get("TERM") != "dumb"
        self._rows: int | None = None  # the terminal's height, while we hold its bottom row
        self._began = time.monotonic()
        self._due = self._began

    def show(self, phase: str | None, need: int) -> None:
        now = time.monotonic()
        if not self.enabled or now < self._due or in_background(_STDERR):
            return
        self._due = now + _REDRAW_SECONDS
        columns, rows = _size()
        if rows != self._rows:
            self.hide()
            self._rows = rows
            _write(f"{_MAKE_ROOM}{_SAVE_CURSOR}\x1b[1;{rows - 1}r{_RESTORE_CURSOR}")
        minutes, seconds = divmod(int(now - self._began), 60)
        memory = f"needs {format_size(need)} so far" if need else "nothing on the GPU yet"
        text = f"whyoom  {minutes}:{seconds:02}  {phase or 'setup'}  {memory}"[: columns - 1]
        _write(f"{_SAVE_CURSOR}\x1b[{rows};1H\x1b[0m\x1b[2K{text}{_RESTORE_CURSOR}")

    def hide(self) -> None:
        if self._rows is not None:
            _write(f"{_SAVE_CURSOR}\x1b[r{_RESTORE_CURSOR}\x1b[J")
            self._rows = None


def release_bottom_row() -> None:
    """For when the launcher died holding it."""
    if ProgressLine().enabled:
        _write(f"{_SAVE_CURSOR}\x1b[r{_RESTORE_CURSOR}")


def in_background(descriptor: int) -> bool:
    try:
        return os.tcgetpgrp(descriptor) != os.getpgrp()
    except OSError:  # not our controlling terminal
        return False


@contextlib.contextmanager
def modes_restored() -> Iterator[None]:
    """A script that is ended at a prompt leaves the terminal without echo."""
    modes = termios.tcgetattr(_STDIN) if os.isatty(_STDIN) and not in_background(_STDIN) else None
    try:
        yield
    finally:
        if modes and not in_background(_STDIN):
            with contextlib.suppress(termios.error):
                termios.tcsetattr(_STDIN, termios.TCSANOW, modes)


def _size() -> tuple[int, int]:
    with contextlib.suppress(OSError):
        columns, rows = os.get_terminal_size(_STDERR)
        if columns and rows > 2:
            return columns, rows
    return 80, 24


def _write(text: str) -> None:
    """In one piece, so that the script's output cannot land in the middle."""
    with contextlib.suppress(OSError):
        os.write(_STDERR, text.encode())
