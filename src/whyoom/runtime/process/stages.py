"""A job of several commands, as a shell script is. A stage is one Python that it starts, with all its children.

The shell carries on whatever becomes of a stage. So a stage that whyoom ends early must seem to have succeeded, for
the next to be seen too, and one that fails must say so itself.
"""

import _thread
import contextlib
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from whyoom.core import secrets
from whyoom.core.settings import FLUSH_SECONDS, NO_STAGE_YET, STAGE
from whyoom.runtime.process import patches, session

_PROBES = ("-c", "-", "")  # as in `python -c "import x" || pip install x`

_command = ""
_main_thread = _thread.get_ident()


def install() -> None:
    """STAGE holds the pid of the stage's first process, or 0 if the job is one Python's and has no stages."""
    global _command
    given = os.environ.get(STAGE, "0")
    session.enter_stage(int(given) if given != NO_STAGE_YET else 0 if _is_first() else os.getpid())
    os.environ[STAGE] = str(session.stage)
    if session.stage != os.getpid():
        return
    if session.settings.mode == "simulate":
        _thread.start_new_thread(_leave_when_told, ())
    if sys.argv[0] not in _PROBES and not any(word.startswith("whyoom.") for word in sys.orig_argv):
        open(session.settings.stage_file("began", session.stage), "a").close()
        _command = " ".join(map(os.path.basename, secrets.in_words(sys.orig_argv)))[:80]
        patches.around(sys, "exit")(_exit)
        if sys.argv[0] != "-m" and not os.path.exists(sys.argv[0]):
            failed("found no such script")


def follow_children() -> None:
    """Make a stage of each Python that this process starts through a shell."""
    os.environ[STAGE] = NO_STAGE_YET


def failed(how: str, where: str | None = None) -> None:
    if _command and session.stage == os.getpid() and not session.is_stopping():
        text = f"`{_command}` {how}, so the job may need more memory than was seen."
        session.doubt("crash", text, where=where, next="Make that command succeed, or leave it out.")


def _is_first() -> bool:
    for _ in range(1000):  # the keeper learns its pid only once it has started
        with contextlib.suppress(FileNotFoundError):
            return os.readlink(session.settings.first_process_link) == str(os.getpid())
        time.sleep(0.005)
    return False


def _exit(real: Callable[..., None], status: Any = None) -> None:
    if status and _thread.get_ident() == _main_thread:  # in another thread it ends only that thread
        failed(f"exited with status {status if isinstance(status, int) else 1}")
    real(status)


def _leave_when_told() -> None:
    leave = session.settings.stage_file("leave", session.stage)
    while not os.path.exists(leave):
        time.sleep(FLUSH_SECONDS)
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream is not None and not stream.closed:
            stream.flush()
    os._exit(0)
