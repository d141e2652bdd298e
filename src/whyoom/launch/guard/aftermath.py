"""Once the job has ended: keeps what it downloaded, and says what became of its other writes."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from whyoom.launch.guard import UNENFORCED, mounts
from whyoom.runtime.process.write_guard.plan import Plan, is_library_bytecode, is_within, rule_for, temps

_NAMED = 5
_MARKS = "/.whyoom-marks/"


def conclude(folder: str) -> list[str]:
    """The report's notes."""
    try:
        plan = Plan.load(folder)
    except OSError:  # the job had no guard, or never began
        return []
    rules = dict.fromkeys(temps(os.environ), "temporary")
    rules |= dict.fromkeys([*plan.caches, *_listed(folder, "caches")], "cache")
    rules |= dict.fromkeys(plan.projects, "project")
    changed = []
    for path, copy in _changes(folder, plan):
        rule = rule_for(path, rules)
        if is_library_bytecode(path, plan.projects):
            if os.path.isdir(path.partition("/__pycache__/")[0]):
                _keep(copy, path)
        elif rule == "cache":
            if not os.path.lexists(path):
                _keep(copy, path)
        elif rule != "temporary" and "/__pycache__/" not in path:
            changed.append((rule != "project", path))
    notes = [UNENFORCED] * (plan.guard == "python")
    if changed:
        notes.append(
            f"The script's changes to files, such as {min(changed)[1]}, went to a scratch folder and were thrown away. "
            "--allow-writes keeps them."
        )
    if refused := _listed(folder, "refused"):
        names = ", ".join(refused[:_NAMED]) + (" and more" if refused[_NAMED:] else "")
        notes.append(f"Changes to {names} were refused, to keep your files as they are. --allow-writes allows them.")
    return notes


def _changes(folder: str, plan: Plan) -> Iterator[tuple[str, str]]:
    """Each file that was written or removed, with what stands for it in the scratch folder."""
    layers = mounts.uppers(folder) if plan.guard == "overlay" else [("/", os.path.join(folder, "scratch", "files"))]
    for real, upper in layers:
        for place, folders, files in os.walk(upper):
            for name in (*files, *(name for name in folders if os.path.islink(os.path.join(place, name)))):
                copy = os.path.join(place, name)
                path = os.path.join(real, os.path.relpath(copy, upper)).replace(_MARKS, "/")
                is_real = _MARKS in copy and (os.readlink(copy) == "own" or is_within(path, plan.real))
                if not is_real:
                    yield path, copy


def _keep(copy: str, path: str) -> None:
    """In one step, since another job may be reading the cache."""
    parent, spare = os.path.dirname(path), f"{path}.whyoom-{os.getpid()}"
    if _MARKS in copy or not (os.path.isfile(copy) or os.path.islink(copy)) or os.path.realpath(parent) != parent:
        return
    try:
        os.makedirs(parent, exist_ok=True)
        os.rename(shutil.move(copy, spare), path)
    except OSError:  # it will be fetched again
        with contextlib.suppress(OSError):
            os.unlink(spare)


def _listed(folder: str, name: str) -> list[str]:
    with contextlib.suppress(FileNotFoundError):
        return [os.fsdecode(path) for path in Path(folder, name).read_bytes().split(b"\0") if path]
    return []
