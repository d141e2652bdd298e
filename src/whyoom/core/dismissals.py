"""Tells a worker that the job ended on purpose from one that was lost, whose later use of memory nobody saw."""

import contextlib
import os

from whyoom.core.settings import Settings

WHAT_SETTLES = "Find in the job's output why it ended, and run again."


def record(settings: Settings, pid: int) -> None:
    with contextlib.suppress(OSError):  # the run's folder has gone
        os.close(os.open(_mark(settings, pid), os.O_WRONLY | os.O_CREAT, 0o600))


def was_dismissed(settings: Settings, pid: int) -> bool:
    return os.path.exists(_mark(settings, pid))


def lost(pid: int, how: str = "was killed") -> str:
    return f"Worker process {pid} {how} before it finished, so the job may need more memory than was seen."


def _mark(settings: Settings, pid: int) -> str:
    return os.path.join(settings.folder, f"dismissed-{pid}")
