"""Native code opens files where the overlay cannot see, so it is handed their places on disk."""

import functools
import os
import posix
from collections.abc import Callable
from typing import Any

from whyoom.runtime.process.write_guard import changes, tree

# Each takes a path, and whatever other arguments of the call say how it is opened.
Locate = Callable[..., str]


def to_read(path: str, /, *_: Any, **__: Any) -> str:
    if tree.untouched():
        return path
    try:
        node = tree.find(path)
        place = tree.location(node)
    except OSError:  # the library reports that in its own way, and must not find a deleted file
        return tree.spare_location() if posix.access(path, os.F_OK) else path
    if tree.leads_to(path, place):
        return path
    return tree.alias(node) if place == node.lower and not node.in_place else place


def to_replace(path: str, /, *_: Any, **__: Any) -> str:
    return changes.to_write(tree.find(path), keep=False)


def to_update(path: str, /, *_: Any, **__: Any) -> str:
    return changes.to_write(tree.find(path))


def to_fill(path: str, /, *_: Any, **__: Any) -> str:
    """For a folder that gets new files."""
    os.makedirs(path, exist_ok=True)
    return os.path.dirname(changes.to_create(tree.find(os.path.join(path, posix.urandom(8).hex()))))


def by_mode(path: str, /, mode: str = "r", *_: Any, **__: Any) -> str:
    if mode in (None, "r", "rb"):
        return to_read(path)
    return to_replace(path) if mode in ("w", "wb", "w+") else to_update(path)


def redirected(call: Any, position: int, keyword: str, locate: Locate) -> Any:
    """The same function or class, with the path among its arguments translated."""

    def translate(*args: Any, **options: Any) -> Any:
        by_position = len(args) > position
        path = args[position] if by_position else options.pop(keyword, ...)
        if isinstance(path, str | bytes | os.PathLike) and path and "://" not in os.fsdecode(path):
            path = locate(os.fsdecode(path), *args[position + 1 :], **options)
        if by_position:
            args = (*args[:position], path, *args[position + 1 :])
        elif path is not ...:
            options[keyword] = path
        return call(*args, **options)

    if not isinstance(call, type):
        return functools.wraps(call)(translate)

    class StandIn(type):
        __call__ = staticmethod(translate)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, call)

        def __getattr__(cls, name: str) -> Any:
            return getattr(call, name)

    return StandIn(call.__name__, (), {"__module__": call.__module__, "__doc__": call.__doc__})
