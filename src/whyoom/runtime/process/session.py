"""This process's part in the run: its settings and its writer.

The capture modules are imported at first use, since most worker processes never write anything.
"""

import _thread
import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Concatenate, ParamSpec

from whyoom.core.settings import FLUSH_SECONDS, Settings

if TYPE_CHECKING:
    from whyoom.core.capture.events import Event
    from whyoom.core.capture.writer import Writer

_Fields = ParamSpec("_Fields")

settings: Settings
stage = 0  # see `stages`
unrun: str | None = None  # the first place in a notebook's later cells
before_end: list[Callable[[], object]] = []

_writer: "Writer | None" = None
_ended = False
_said: set[str] = set()
_opening = _thread.RLock()


def begin(given: Settings) -> None:
    global settings
    settings = given
    _said.clear()
    _forget_parent()
    _follow_forks()


def enter_stage(number: int) -> None:
    global stage
    stage = number


def leave_unrun(place: str | None) -> None:
    global unrun
    unrun = place


def writer() -> "Writer":
    """Opened at first use, so a process with nothing to say leaves no trace."""
    global _writer
    if _writer is not None:  # every request comes this way
        return _writer
    with _opening:
        if _writer is None:
            from whyoom.core import secrets
            from whyoom.core.capture.events import Started

            _writer = _new_writer()
            _writer.write(Started(_writer.now(), os.getppid(), " ".join(secrets.in_words(sys.orig_argv[1:]))[:300]))
            _writer.flush()  # so that the launcher watches this process from now on
            # A bare thread, which the script does not find in threading.enumerate().
            with contextlib.suppress(RuntimeError):  # refused while the interpreter shuts down
                _thread.start_new_thread(_keep_flushing, (_writer,))
        return _writer


def write(
    kind: Callable[Concatenate[int, _Fields], "Event"], /, *fields: _Fields.args, **named: _Fields.kwargs
) -> None:
    """An event of this kind, at the present time."""
    out = writer()
    out.write(kind(out.now(), *fields, **named))


def note(text: str) -> None:
    """Have the report say this, once."""
    if text not in _said:
        from whyoom.core.capture.events import Note

        _said.add(text)
        write(Note, text)
        flush()


def doubt(kind: str, text: str, *, next: str, where: str | None = None, bound: int | None = None) -> None:
    """Say, once, what was not seen, and `next` what would settle it. `bound` is the most bytes that it can add."""
    if (key := f"{text} {where} {bound}") not in _said:
        from whyoom.core.capture.events import Doubt

        _said.add(key)
        write(Doubt, kind, text, where, bound, next)
        flush()


def flush() -> None:
    if _writer is not None:
        _writer.flush()


def stop() -> None:
    """Ask the launcher to end the job, or in a shell script this command. Returns at once; the end follows shortly."""
    if unrun is not None:
        text = "The notebook's later cells were not run, and may need more memory."
        doubt("unrun", text, where=unrun, next="--full runs every step of the cells before them.")
    flush()
    os.close(os.open(settings.stage_file("stop", stage) if stage else settings.stop_file, os.O_WRONLY | os.O_CREAT))


def is_stopping() -> bool:
    return os.path.exists(settings.stop_file) or os.path.exists(settings.stage_file("stop", stage))


def end() -> None:
    """This process is about to go."""
    global _ended
    if _writer is not None and not _ended:
        from whyoom.core.capture.events import Ended

        _ended = True
        for action in before_end:
            action()
        _writer.write(Ended(_writer.now()))
        _writer.flush()


def _new_writer() -> "Writer":
    if settings.mode == "record":
        from whyoom.runtime.process.output import RecordingWriter

        return RecordingWriter(settings.capture, settings.clock)
    from whyoom.core.capture.writer import Writer

    return Writer(settings.capture, settings.clock)


def _keep_flushing(out: "Writer") -> None:
    while out is _writer and not _ended:
        out.flush()
        time.sleep(FLUSH_SECONDS)


@functools.cache
def _follow_forks() -> None:
    os.register_at_fork(before=flush, after_in_child=_forget_parent)


def _forget_parent() -> None:
    global _writer, _ended, _opening
    _writer, _ended, _opening = None, False, _thread.RLock()
