"""The second guard: the kernel refuses every change to files outside the places that must be real."""

import contextlib
import os
import struct
from collections.abc import Iterator
from stat import S_ISDIR, S_ISREG

from whyoom.launch.guard.kernel import call
from whyoom.runtime.process.write_guard.plan import SYSTEM, Plan, is_within

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_VERSION, _PATH_BENEATH, _NO_NEW_PRIVILEGES = 1, 1, 38
_WRITE, _MAKE_SOCKET, _TRUNCATE = 1 << 1, 1 << 9, 1 << 14
_ENTRIES = sum(1 << bit for bit in range(4, 14)) & ~_MAKE_SOCKET  # making, removing and moving them


def version() -> int:
    """0 where there is none. The first forbids every move between folders, which the Python overlay needs."""
    with contextlib.suppress(OSError):
        return call("syscall", _CREATE_RULESET, None, 0, _VERSION)
    return 0


def restrict_thread(plan: Plan) -> None:
    """And the processes that it starts."""
    on_files = _WRITE | (_TRUNCATE if version() >= 3 else 0)
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("Q", on_files | _ENTRIES), 8, 0)
    try:
        for path in _writable(plan):
            with contextlib.suppress(OSError):  # a place that is not there stays closed
                place = os.open(path, os.O_PATH)
                rights = on_files | (_ENTRIES if S_ISDIR(os.fstat(place).st_mode) else 0)
                call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, place), 0)
                os.close(place)
        call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def without_projects(folders: list[str], projects: list[str]) -> list[str]:
    """Landlock cannot close a folder inside one that it opens. So one that holds a project opens only in its parts."""
    found = []
    for folder in folders:
        if folder in SYSTEM or not any(is_within(project, [folder]) for project in projects):
            found.append(folder)
        elif folder not in projects:
            parts = [entry.path for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)]
            found += without_projects(parts, projects)
    return found


def _writable(plan: Plan) -> Iterator[str]:
    yield from (*plan.real, *plan.caches)
    for stream in (1, 2):  # for `> /dev/stderr`
        with contextlib.suppress(OSError):
            if S_ISREG(os.fstat(stream).st_mode):
                yield f"/proc/self/fd/{stream}"
