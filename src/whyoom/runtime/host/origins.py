"""Names the line that makes a host array, and the buffer that it belongs to."""

import functools
import linecache
import re
from types import CodeType, FrameType
from typing import Any, NamedTuple

from whyoom.runtime.process import frames

_FRAMES_SEARCHED = 12
BUFFERS = ("the rollout buffer", "the replay buffer")
_NAMES = (
    (re.compile(r"(Buffer|Storage|Memory)\.\w*sample"), "a minibatch"),  # drawn from a buffer, and not part of it
    (re.compile(r"Rollout\w*(Buffer|Storage)\."), BUFFERS[0]),
    (re.compile(r"(Replay\w*|Lazy\w*Storage)\."), BUFFERS[1]),
    (re.compile(r"^torch\.nn\.modules\.\S* \w*\.(__init__|_apply)$"), "the model's weights"),
)


class Origin(NamedTuple):
    where: str | None  # "file:line" in the user's own code
    source: str | None
    library: str | None  # "package/file.py:line"
    name: str | None
    is_copy: bool  # of the buffer with that name


def origin(frame: FrameType | None, *, is_copy: bool = False) -> Origin:
    user, library = frames.innermost(frame)
    where = source = through = name = None
    if user:
        where = f"{user.f_code.co_filename}:{user.f_lineno}"
        source = linecache.getline(user.f_code.co_filename, user.f_lineno).strip()[:200] or None
    if library:
        through = f"{frames.package_path(library.f_code.co_filename)}:{library.f_lineno}"
    for _ in range(_FRAMES_SEARCHED):
        if frame is None or (name := _name(frame)):
            break
        frame = frame.f_back
    return Origin(where, source, through, name, is_copy)


def _name(frame: FrameType) -> str | None:
    # Reading the frame's variables to find `self` would keep its tensors alive.
    code = frame.f_code
    qualified = getattr(code, "co_qualname", None) or _qualified(code, frame.f_globals)
    return _name_for(f"{frame.f_globals.get('__name__')} {qualified}")


@functools.cache
def _name_for(function: str) -> str | None:
    return next((name for pattern, name in _NAMES if pattern.search(function)), None)


_qualified_names: dict[CodeType, str] = {}


def _qualified(code: CodeType, names: dict[str, Any]) -> str:
    """For Python 3.10, whose code objects do not know their class."""
    if code not in _qualified_names:
        methods = (vars(each).get(code.co_name) for each in list(names.values()) if issubclass(type(each), type))
        found = (method.__qualname__ for method in methods if getattr(method, "__code__", None) is code)
        _qualified_names[code] = next(found, code.co_name)
    return _qualified_names[code]
