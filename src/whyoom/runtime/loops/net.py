"""Tells the launcher what whyoom did to the job, so that a failure after it can be tried again without."""

import functools
import json
import os
import sys
from typing import Any

from whyoom.core.settings import EVERYTHING
from whyoom.runtime.loops import source
from whyoom.runtime.loops.lanes import now
from whyoom.runtime.process import session

FULL = "--full runs every step."
_AFFORDABLE = 100_000  # work

_written: dict[str, set[str]] = {}  # by the key of a loop, the files and folders that it writes to
_skipped: dict[
    str, tuple[str, int, bool]
] = {}  # the same the other way round, for those that skipped iterations would have written to


def is_spared(key: str) -> bool:
    return key in session.settings.spared or EVERYTHING in session.settings.spared


def spared_until(key: str) -> int:
    """The iteration in which the job failed, in a loop that is spared only so far."""
    return max(
        (int(each.rpartition("@")[2]) for each in session.settings.spared if each.startswith(key + "@")), default=0
    )


def tell(kind: str, place: str, work: int = 0) -> None:
    """`work` is what it would take to do without."""
    with open(session.settings.interventions_file, "a") as file:
        file.write(json.dumps([kind, place, work]) + "\n")


def tell_forced(key: str) -> None:
    if _last_forced[0] != key:
        _last_forced[0] = key
        tell("forced", key)
    _say_forced(key)


_last_forced = [""]


@functools.cache
def _say_forced(key: str) -> None:
    from whyoom.core.capture.events import Forced

    session.write(Forced, source.where(key))


def ask_again(kind: str, place: str) -> None:
    """This run can tell no more, and another can."""
    tell(kind, place)
    session.stop()


def skip_writes(key: str, open_files: set[str], work: int, *, matters: bool) -> None:
    """A loop has leapt, so what it writes is incomplete. Training's logs and checkpoints seldom size anything."""
    for path in (*_written.get(key, ()), *open_files):
        if matters or (not path.endswith(os.sep) and work < _AFFORDABLE):
            _skipped[path] = key, work, matters


def install() -> None:
    if not session.settings.full:  # a hook slows every `id` and every look at a frame
        sys.addaudithook(_audit)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in ("open", "os.listdir", "os.scandir") or not (now.watching or _skipped):
        return
    if not isinstance(args[0], str | os.PathLike) or args[0] == session.settings.interventions_file:
        return
    path = os.path.abspath(args[0])
    if event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR):
        for loop in now.loops:  # a file that is written anew is whole, but its folder is not
            _written.setdefault(loop.key, set()).add(path if args[2] & os.O_APPEND else os.path.dirname(path) + os.sep)
    elif found := _skipped.pop(path if event == "open" else path + os.sep, None):
        key, work, matters = found
        if all(loop.key != key for loop in now.loops):
            tell("read", key, work)
        if matters and all(loop.key != key for loop in now.loops):
            text = f"The job reads {os.path.basename(path)}, which lacks what this loop's skipped iterations write."
            session.doubt("read-back", text, where=source.where(key), next=FULL)
