"""Finding and ending processes. Every call that differs between Linux and macOS is here."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable

import psutil

from whyoom.core.settings import VARIABLE

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 2.0
_LEAVING_SECONDS = 20.0

Finder = Callable[[], list[psutil.Process]]


def adopt_orphans() -> bool:
    """Have descendants whose parent dies become this process's children. False where the system cannot."""
    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> list[psutil.Process]:
    return [process for process in psutil.Process().children(recursive=True) if is_alive(process.pid)]


def of_run(settings_text: str) -> list[psutil.Process]:
    """The processes that carry this run's settings, whoever their parent now is."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and process.environ().get(VARIABLE) == settings_text:
                found.append(process)
    return found


def is_alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def wait_for_all(find: Finder, seconds: float) -> bool:
    """Whether they were all gone in time."""
    deadline = time.monotonic() + seconds
    while find():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def end_all(find: Finder) -> None:
    """SIGTERM, then SIGKILL for what is left after a moment."""
    processes = find()
    # Frozen first, so that none sees another die and reports that as a failure.
    for number in (signal.SIGSTOP, signal.SIGTERM, signal.SIGCONT):
        _send(processes, number)
    if processes and not wait_for_all(find, _GRACE_SECONDS):
        for _ in range(50):  # they may still be forking
            _send(find(), signal.SIGKILL)
            if wait_for_all(find, 0.1):
                break


def end_stage(leader: int, let_it_leave: Callable[[list[int]], None]) -> bool:
    """End a process's descendants once it has left by itself, so that it never sees them die. False if it stays."""
    try:
        others = psutil.Process(leader).children(recursive=True)
    except psutil.Error:
        return True
    let_it_leave([process.pid for process in others])
    deadline = time.monotonic() + _LEAVING_SECONDS
    while is_alive(leader) and time.monotonic() < deadline:
        time.sleep(0.005)
    end_all(lambda: [process for process in others if is_alive(process.pid)])
    return not is_alive(leader)


def _send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
