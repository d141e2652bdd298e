"""Decides which changes reach the real files."""

import functools
import os
import sys
from enum import Enum
from stat import S_ISDIR
from types import FrameType

from whyoom.runtime.process.write_guard import plan as places
from whyoom.runtime.process.write_guard import tree
from whyoom.runtime.process.write_guard.plan import Plan
from whyoom.runtime.process.write_guard.tree import Node


class Zone(Enum):
    PROTECTED = "nothing changes"
    CACHE = "new entries are real; what was there before is protected"
    RUNTIME = "everything is real"


_VARIABLES = ("HOME", *places.CACHE_VARIABLES, *places.BUILD_VARIABLES, *places.TEMP_VARIABLES)
_RUNTIME_NAMES_IN_TEMP = ("ray", ".X11-unix")

plan: Plan


def begin(given: Plan) -> None:
    global plan
    plan = given


def is_real(node: Node) -> bool:
    """Whether changes to this entry go to the real files."""
    return _open_to_real(node) and (node.own or _zone(node.path) is Zone.RUNTIME)


def claim(node: Node) -> bool:
    """As `is_real`, for an entry that is about to be made if it is missing."""
    if is_real(node):
        return True
    if node.mode or not _open_to_real(node):
        return False
    if _zone(node.path) is Zone.CACHE or (node.parent.path in _layout()[1] and _called_by_tempfile()):
        tree.set_mark(node, tree.OWN)
        return True
    # A folder on the way to a cache, or to a temporary folder, that has not been used yet.
    zones, temps = _layout()
    wanted = temps | {path for path, zone in zones.items() if zone is not Zone.PROTECTED}
    return any(f"{path}/".startswith(f"{node.path}/") for path in wanted)


def real_location(node: Node) -> str:
    return tree.join(node.parent.lower, node.name)


def _open_to_real(node: Node) -> bool:
    if node.parent is None or node.mark not in (None, tree.OWN):
        return False
    if node.upper and not (node.lower and S_ISDIR(node.mode)):
        return False
    return bool(node.parent.in_place or (node.own and node.parent.lower))


def _zone(path: str) -> Zone:
    """The innermost folder with a rule decides, so a project inside a cache is protected, and the reverse."""
    zones, temps = _layout()
    while path:
        if path in zones:
            return zones[path]
        path, _, name = path.rpartition("/")
        if path in temps and (name in _RUNTIME_NAMES_IN_TEMP or name.startswith("torchinductor_")):
            return Zone.RUNTIME
    return Zone.PROTECTED


def _layout() -> tuple[dict[str, Zone], set[str]]:
    # Scripts often set these variables themselves. Landlock's rules, though, were fixed before the job began.
    return _layout_for(tuple(map(os.environ.get, _VARIABLES)) if plan.guard == "python" else None)


@functools.lru_cache(maxsize=1)
def _layout_for(values: tuple[str | None, ...] | None) -> tuple[dict[str, Zone], set[str]]:
    caches, runtime, temps = plan.caches, plan.real, []
    if values is not None:
        given = dict(zip(_VARIABLES, values, strict=True))
        caches, runtime, temps = places.caches(given), [*runtime, *places.workplaces(given)], places.temps(given)
    zones = dict.fromkeys(caches, Zone.CACHE) | dict.fromkeys(runtime, Zone.RUNTIME)
    return zones | dict.fromkeys([*temps, *plan.projects], Zone.PROTECTED), set(temps)


def _called_by_tempfile() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__") == "tempfile"
