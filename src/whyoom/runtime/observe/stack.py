"""A running frame's variables.

Before Python 3.13, reading `f_locals` leaves a copy in the frame that keeps tensors alive. So there they are read from
the frame's own slots, whose place is measured on a frame of ours. Use only on frames of the calling thread.
"""

import contextlib
import ctypes
import functools
import inspect
import sys
from types import CellType, CodeType, FrameType
from typing import Any

_SPLIT_FRAMES = sys.version_info >= (3, 11)  # the frame object's fourth word points to the interpreter's own
_HEADER_WORDS = 64


def variables(frame: FrameType) -> dict[str, Any]:
    """A function's locals, or a module's globals."""
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return frame.f_globals
    if sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    found, first, words = {}, _first_slot(_first_slot), _words(frame)
    for slot, name in enumerate(_slots(code), first) if first is not None else ():
        with contextlib.suppress(ValueError):  # unbound
            value = ctypes.cast(words[slot], ctypes.py_object).value
            found[name] = value.cell_contents if type(value) is CellType else value
    return found


def _words(frame: FrameType) -> Any:
    words = ctypes.cast(id(frame), ctypes.POINTER(ctypes.c_size_t))
    return ctypes.cast(words[3], ctypes.POINTER(ctypes.c_size_t)) if _SPLIT_FRAMES else words


@functools.cache
def _first_slot(argument: object) -> int | None:
    words = _words(sys._getframe()) if sys.implementation.name == "cpython" else ()
    for first in range(_HEADER_WORDS if words else 0):
        if words[first] == id(argument):
            return first
    return None


def assign(frame: FrameType, name: str, value: object) -> None:
    """To a variable that `variables` gave."""
    code = frame.f_code
    if sys.version_info >= (3, 13) or not code.co_flags & inspect.CO_OPTIMIZED:
        (frame.f_locals if code.co_flags & inspect.CO_OPTIMIZED else frame.f_globals)[name] = value
        return
    slot = (_first_slot(_first_slot) or 0) + max(at for at, each in enumerate(_slots(code)) if each == name)
    if type(old := ctypes.cast(_words(frame)[slot], ctypes.py_object).value) is CellType:
        old.cell_contents = value
    else:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
        _words(frame)[slot] = id(value)
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(old))


def _slots(code: CodeType) -> tuple[str, ...]:
    cells = (name for name in code.co_cellvars if not _SPLIT_FRAMES or name not in code.co_varnames)
    return (*code.co_varnames, *cells, *code.co_freevars)
