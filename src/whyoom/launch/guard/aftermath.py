"""Once the job has ended: keeps what it downloaded, and says what became of its other writes and what was refused."""

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from whyoom.core.errors import WhyoomError
from whyoom.core.settings import Settings
from whyoom.launch.guard import mounts
from whyoom.launch.guard.plan import MEMORY, Plan, is_within

_NO_GUARD = (
    "This system allows neither ptrace nor a mount namespace, so the job's files and connections cannot be guarded"
)
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.MULTILINE)
_NOT_THE_USERS = (str(Path(__file__).parents[2]), sys.base_prefix + "/lib")


def conclude(settings: Settings) -> list[str]:
    """The report's notes."""
    if not (chosen := _text(settings, "plan")):  # the job is a real one, or never began
        return []
    guard, fields = json.loads(chosen)
    plan = Plan(*fields)
    if guard == "refused":
        raise WhyoomError(f"{_NO_GUARD}. The job was not started. --allow-writes runs it all the same.")
    if guard == "none":
        return [f"{_NO_GUARD}. It could reach any server or device."]
    downloads = [json.loads(line) for line in _text(settings, "downloads").splitlines()]
    temporary = [os.path.realpath(each) for each in (tempfile.gettempdir(), "/tmp", "/var/tmp", MEMORY)]
    changed = []
    for path, copy in _changes(settings, guard):
        in_project = is_within(path, plan.projects)
        if "/__pycache__/" in path:
            # A library's is kept, or an environment without it would be compiled anew in each run.
            source = path.partition("/__pycache__/")[0]
            if path.endswith(".pyc") and ("-packages/" in path or not in_project) and os.path.isdir(source):
                _keep(copy, path)
        elif any(is_within(path, places) and began <= _written(copy) < ended for places, began, ended in downloads):
            if not os.path.lexists(path):
                _keep(copy, path)
        elif (in_project or not is_within(path, temporary)) and not path.endswith((".lock", "/CACHEDIR.TAG")):
            changed.append((not in_project, path))
    if not changed:
        return []
    return [
        f"The script's changes to files, such as {min(changed)[1]}, went to a scratch folder and were thrown away. "
        "--allow-writes keeps them."
    ]


def refusals(settings: Settings) -> Iterator[tuple[str, str | None]]:
    """Each target, with the user's line that tried it, or else the program."""
    for entry in re.split(r'\n(?=\[")', _text(settings, "refused"))[1:]:
        heading, _, stack = entry.partition("\n")
        target, program = json.loads(heading)
        own = (f"{file}:{line}" for file, line in _FRAME.findall(stack) if _is_users(file))
        yield target, next(own, program)


def _is_users(file: str) -> bool:
    return not ("-packages/" in file or file.startswith("<") or is_within(file, _NOT_THE_USERS))


def _changes(settings: Settings, guard: str) -> Iterator[tuple[str, str]]:
    """Each file that was written or removed, with what stands for it in the scratch folder."""
    if guard == "ptrace":
        yield from json.loads(_text(settings, "changes") or "[]")
        return
    for real, upper in mounts.uppers(settings.folder):
        for place, folders, files in os.walk(upper):
            for name in (*files, *(name for name in folders if os.path.islink(os.path.join(place, name)))):
                copy = os.path.join(place, name)
                yield os.path.join(real, os.path.relpath(copy, upper)), copy


def _written(copy: str) -> int:
    return os.lstat(copy).st_mtime_ns if os.path.lexists(copy) else 0


def _keep(copy: str, path: str) -> None:
    """In one step, since another job may be reading the cache."""
    parent, spare = os.path.dirname(path), f"{path}.whyoom-{os.getpid()}"
    if not (os.path.isfile(copy) or os.path.islink(copy)) or os.path.realpath(parent) != parent:
        return
    try:
        os.makedirs(parent, exist_ok=True)
        os.rename(shutil.move(copy, spare), path)
    except OSError:  # it will be fetched again
        with contextlib.suppress(OSError):
            os.unlink(spare)


def _text(settings: Settings, name: str) -> str:
    with contextlib.suppress(FileNotFoundError):
        return Path(settings.guard_file(name)).read_text(errors="replace")
    return ""
