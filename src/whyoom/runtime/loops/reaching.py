"""Finds the libraries' functions that a watched loop reaches, and has them rewritten for their next call."""

import contextlib
import cProfile
import functools
import gc
import inspect
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, cast

from whyoom.runtime.loops import compiling
from whyoom.runtime.loops.lanes import now
from whyoom.runtime.process import frames


class _Profile(threading.local):
    profile: Any = None
    is_on = False


_here = _Profile()
_known: set[CodeType] = set()
scopes: dict[str, dict[str, Any]] = {}  # the globals of the files that were reached


def begin() -> None:
    if _here.profile is None and sys.getprofile() is None:
        _here.profile = cProfile.Profile(subcalls=False, builtins=False)
        resume()


def pause() -> None:
    """For a pass through the model, whose many calls decide nothing of the loop."""
    if _here.is_on:
        _here.is_on = False
        _here.profile.disable()


def resume() -> None:
    if _here.profile is not None and not _here.is_on:
        with contextlib.suppress(ValueError):  # the job has a profiler of its own
            _here.profile.enable()
            _here.is_on = True


def harvest() -> tuple[int, bool]:
    """How many calls of the job and its libraries there were since `begin`, and whether any is now rewritten."""
    pause()
    profile, _here.profile = _here.profile, None
    entries = [each for each in profile.getstats() if isinstance(each.code, CodeType)] if profile else []
    by_file: defaultdict[str, set[CodeType]] = defaultdict(set)
    for code in {each.code for each in entries} - _known:
        _known.add(code)
        if _is_followed(code.co_filename):
            by_file[code.co_filename].add(code)
    calls = sum(
        each.callcount for each in entries if frames.owners[cast(Any, each.code).co_filename] != frames.PLUMBING
    )
    return calls, bool(by_file) and _swap(by_file)


@contextlib.contextmanager
def apart() -> Iterator[None]:
    """For a profile of its own, within an iteration that may have one."""
    harvest()
    begin()
    yield
    harvest()


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """For code that is no part of the loop."""
    was_on, watching, now.watching = _here.is_on, now.watching, 0
    pause()
    try:
        yield
    finally:
        now.watching = watching
        if was_on:
            resume()


def _swap(by_file: dict[str, set[CodeType]]) -> bool:
    new: dict[CodeType, CodeType] = {}
    for file, codes in by_file.items():
        plain = [
            code
            for code in codes
            if (file, code.co_name, code.co_firstlineno) not in compiling.plain_functions
            and code.co_flags & inspect.CO_OPTIMIZED
            and not compiling.is_rewritten(code)
        ]
        if plain and frames.owners[file] != frames.USER and os.path.exists(file):
            found = compiling.units(file, sorted(each.co_firstlineno for each in plain), plain[0].co_flags)
            counterparts = ((code, compiling.counterpart(code, found)) for code in plain)
            new |= {code: other for code, other in counterparts if other and compiling.is_rewritten(other)}
    is_needed = new or by_file.keys() - scopes.keys()
    for function in [each for each in gc.get_objects() if type(each) is FunctionType] if is_needed else ():
        if (file := function.__code__.co_filename) in by_file:
            scopes[file] = function.__globals__
            function.__code__ = new.get(function.__code__, function.__code__)
    return bool(new)


@functools.cache
def _is_followed(file: str) -> bool:
    path = frames.package_path(file) or ""
    if frames.owners[file] != frames.LIBRARY:
        return frames.owners[file] == frames.USER or path.startswith("torch/optim/")
    return _is_package_followed(path.partition("/")[0].removesuffix(".py"))


@functools.cache
def _is_package_followed(package: str) -> bool:
    """Not one that keeps time and knows no arrays, as a progress bar does: its branches differ from run to run."""
    modules = [
        getattr(each, "__dict__", {}) for name, each in list(sys.modules.items()) if name.partition(".")[0] == package
    ]
    numerical = {id(sys.modules.get(name, modules)) for name in ("torch", "numpy")}
    if any(id(value) in numerical for each in modules for value in list(each.values())):
        return package != "numpy"
    return not any({"time", "datetime", "monotonic", "perf_counter"} & each.keys() for each in modules)
