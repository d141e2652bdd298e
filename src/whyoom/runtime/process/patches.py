"""The one way in which whyoom changes other people's modules, classes and objects. Each change is listed here."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from whyoom.runtime.process.imports import after_import

_Around = TypeVar("_Around", bound=Callable[..., Any])
_ABSENT: Any = object()  # the owner had no such attribute of its own


class Patch(NamedTuple):
    owner: Any
    name: str
    original: Any


class _Unbound(functools.partial[Any]):
    def __get__(self, *_: Any) -> Any:
        """From Python 3.14 on, a plain `partial` becomes a method."""
        return self


_applied: list[Patch] = []


def replace(owner: Any, name: str, value: Any) -> None:
    inherits = isinstance(owner, type)  # and so undoing must not copy down what a base class has
    original = vars(owner).get(name, _ABSENT) if inherits else getattr(owner, name, _ABSENT)
    setattr(owner, name, value)
    _applied.append(Patch(owner, name, original))


def provide(owner: Any, prefix: str = "", /, **members: Any) -> None:
    for name, member in members.items():
        replace(owner, prefix + name, member)


def wrap(owner: Any, name: str, make: Callable[[Any], Callable[..., Any]]) -> None:
    """Replace a function or method by `make(original)`, which takes on its name and signature."""
    original = getattr(owner, name)
    wrapper = functools.wraps(original)(make(original))
    is_static = isinstance(owner, type) and isinstance(vars(owner).get(name), staticmethod)
    replace(owner, name, staticmethod(wrapper) if is_static else wrapper)


def around(owner: Any, name: str) -> Callable[[_Around], _Around]:
    """Decorates a function that is called in place of the original, with the original as its first argument."""

    def decorate(function: _Around) -> _Around:
        wrap(owner, name, lambda original: lambda *args, **kwargs: function(original, *args, **kwargs))
        return function

    return decorate


def around_builtin(owner: Any, name: str, function: Callable[..., Any]) -> None:
    """`around`, for a built-in function. Like that, its replacement does not become a method in a class."""
    original = getattr(owner, name)
    replace(owner, name, functools.update_wrapper(_Unbound(function, original), original))


def find(module: Any, path: str) -> tuple[Any, str] | None:
    """The owner and the name that "function" or "Class.method" stands for. None if this version lacks it."""
    *steps, name = path.split(".")
    owner = functools.reduce(lambda outer, step: getattr(outer, step, None), steps, module)
    return (owner, name) if owner is not None and hasattr(owner, name) else None


def on_import(module: str, path: str, function: Callable[..., Any]) -> None:
    """`around`, as soon as the module is imported, if it has what `path` names."""

    def apply(imported: Any) -> None:
        if found := find(imported, path):
            around(*found)(function)

    after_import(module, apply)


def ignore(*args: Any, **kwargs: Any) -> None:
    """In place of a call that has no effect on memory."""


def applied() -> list[Patch]:
    return list(_applied)


def undo(patches: list[Patch]) -> None:
    """Put back what these replaced, the latest first."""
    for patch in reversed(patches):
        if patch.original is _ABSENT:
            with contextlib.suppress(AttributeError):
                delattr(patch.owner, patch.name)
        else:
            setattr(patch.owner, patch.name, patch.original)
    undone = set(map(id, patches))
    _applied[:] = [patch for patch in _applied if id(patch) not in undone]
