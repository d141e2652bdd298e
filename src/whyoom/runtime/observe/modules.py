"""Gives modules their paths, and keeps track of which one is running."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from whyoom.core.capture.events import Phase
from whyoom.runtime.observe import roles, tally
from whyoom.runtime.observe.activity import ModuleName, activity, progress
from whyoom.runtime.process import frames, patches, session
from whyoom.runtime.process.torch_compat.compiler import is_compiling, is_tracing

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)

# All by id, since a module may define its own equality.
_names: dict[int, ModuleName] = {}
_named: dict[int, "weakref.ref[nn.Module]"] = {}
_moved: dict[int, "weakref.ref[nn.Module]"] = {}  # not yet named: the script may still be about to give them a variable


class Observer:
    """Hears of module calls. Only `enters` and `leaves` are heard in backward too."""

    def begins(self, module: nn.Module, /) -> str | None:
        """An outermost module's call. Gives the owner of its phase."""
        return None

    def enters(self, args: tuple[Any, ...], /) -> None: ...
    def returned(self, module: nn.Module, name: ModuleName, args: Any, kwargs: Any, result: Any, /) -> None: ...
    def leaves(self, outer: ModuleName | None, result: Any, /) -> None: ...


_observer = Observer()
_calls: dict[bool, Callable[..., Any]] = {}  # `Module.__call__`, by whether calls are followed
is_following = True


def install() -> None:
    _calls[False] = nn.Module.__call__
    patches.wrap(nn.Module, "__call__", _tracking)
    _calls[True] = nn.Module.__call__
    patches.around(nn.Module, "_apply")(_notice_move)


def tell(observer: Observer) -> None:
    global _observer
    _observer = observer


def follow(on: bool) -> None:
    """While off, calls and steps cost a real job nothing: no module is named, and no tensor tagged."""
    global is_following
    is_following = on
    if nn.Module.__call__ is _calls[not on]:  # unless someone has wrapped it since
        nn.Module.__call__ = _calls[on]  # type: ignore[method-assign]


def tag_all() -> None:
    """Tag the weights and gradients of every module seen so far."""
    _name_moved()
    for key, reference in list(_named.items()):
        module = reference()
        if module is not None and module._parameters:
            _tag(module._parameters, _names[key].path)


def _tracking(call: Callable[..., Any]) -> Callable[..., Any]:
    def tracked(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or is_tracing():  # a look at a tensor would enter the graph
            return call(self, *args, **kwargs)
        outer = activity.module
        if outer is None:
            activity.training = self.training
            if _moved:
                _name_moved()
            _mark_pass(True, None if activity.in_backward else _observer.begins(self))
        activity.module = name = _names.get(id(self)) or _name_newcomer(self, outer)
        result, callers = None, activity.callers
        callers.append(None)
        try:
            _observer.enters(args)
            result = call(self, *args, **kwargs)
            if not activity.in_backward:
                _observer.returned(self, name, args, kwargs, result)
            return result
        finally:
            callers.pop()
            _observer.leaves(outer, result)
            activity.module = outer
            if outer is None:
                _mark_pass(False)

    return tracked


CALL = _tracking(print).__code__


def _mark_pass(begins: bool, owner: str | None = None) -> None:
    if activity.in_backward or not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return
    session.write(Phase, "forward", begins, owner)
    if begins:
        tally.mark()  # so that a worker which is killed loses little
    if listener := progress.listener:
        (listener.begin if begins else listener.end)("forward")


def _notice_move(apply: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return apply(module, *args, **kwargs)
    finally:
        roles.tag_parameters((None, t) for t in (*module._parameters.values(), *module._buffers.values()))
        for child in module._modules.values():
            _moved.pop(id(child), None)
        if id(module) not in _names:
            _moved[id(module)] = weakref.ref(module)


def _name_moved() -> None:
    # In order of moving, so that a model which wraps parts that were moved earlier has the last word.
    for key in list(_moved):
        reference = _moved.pop(key, None)
        if reference is not None and (root := reference()) is not None:
            _name_tree(root, _root_label(root))


def _name_newcomer(module: nn.Module, outer: ModuleName | None) -> ModuleName:
    kind = type(module).__name__
    _name_tree(module, _root_label(module) if outer is None else f"{outer.path}.{kind}")
    return _names.get(id(module)) or ModuleName(kind, kind)


def _root_label(root: nn.Module) -> str:
    """The script's own name for it, where that is a global. Locals are left alone: reading them keeps them alive."""
    user, _ = frames.innermost(sys._getframe())
    for name, value in list(user.f_globals.items()) if user else ():
        if value is root:
            return name
    return type(root).__name__ if isinstance(root, _CONTAINERS) else ""


def _name_tree(root: nn.Module, label: str) -> None:
    for path, module in nn.Module.named_modules(root, prefix=label):
        key, kind = id(module), type(module).__name__
        _names[key] = ModuleName(path or kind, kind)
        _named[key] = weakref.ref(module, functools.partial(_forget, key))
        _tag(module._parameters, path or kind)
        _tag(module._buffers, path or kind)


def _tag(tensors: Any, path: str) -> None:
    roles.tag_parameters((f"{path}.{name}", tensor) for name, tensor in tensors.items())


def _forget(key: int, _: object) -> None:
    _named.pop(key, None)
    _names.pop(key, None)
