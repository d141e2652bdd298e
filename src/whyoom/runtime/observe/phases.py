"""Marks backward passes, optimizer steps and the phases that frameworks name."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from whyoom.core.capture.events import OptimizerMade, Phase
from whyoom.runtime.observe import modules, roles, sites, tally
from whyoom.runtime.observe.activity import activity, progress
from whyoom.runtime.process import patches, session
from whyoom.runtime.process.imports import after_import
from whyoom.runtime.process.torch_compat.autograd import wrap_backward
from whyoom.runtime.process.torch_compat.compiler import is_compiling


@contextmanager
def phase(name: str, owner: str | None = None) -> Iterator[None]:
    outer = activity.phase
    if outer == name:  # a method that calls its parent's, or a backward pass inside another
        yield
        return
    session.write(Phase, name, True, owner)
    activity.phase = name
    try:
        yield
    finally:
        activity.phase = outer
        session.write(Phase, name, False, owner)


def mark(owner: Any, attribute: str, name: str) -> None:
    """Make each call of a class's own method, or of a module's function, a phase."""
    is_method = isinstance(owner, type)

    def marked(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return function(*args, **kwargs)
        with phase(name, _public_name(type(args[0])) if is_method else None):
            return function(*args, **kwargs)

    if callable(vars(owner).get(attribute)):
        patches.around(owner, attribute)(marked)


def mark_on_import(module: str, path: str, name: str) -> None:
    def apply(imported: Any) -> None:
        if found := patches.find(imported, path):
            mark(*found, name)

    after_import(module, apply)


def _public_name(kind: type) -> str:
    """Ray runs an actor as a subclass of its own making, under a private name."""
    return next(each.__name__ for each in kind.__mro__ if not each.__name__.startswith("_"))


def install() -> None:
    wrap_backward(_backward)
    optimizer: Any = torch.optim.Optimizer
    with_hooks = optimizer.profile_hook_step  # torch passes every optimizer class's step through this
    patches.replace(optimizer, "profile_hook_step", staticmethod(lambda step: _step(with_hooks(step))))
    patches.around(optimizer, "__init__")(_count)
    for kind in subclasses(optimizer):  # a recording may begin after they were first used
        if getattr(vars(kind).get("step"), "hooked", False):
            patches.replace(kind, "step", _step(kind.step))


def subclasses(base: Any) -> set[Any]:
    return {each for child in base.__subclasses__() for each in (child, *subclasses(child))}


def _count(create: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    if not progress.optimizers:
        session.write(OptimizerMade)
    progress.optimizers += 1
    create(*args, **kwargs)


@contextmanager
def _heard(kind: str) -> Iterator[None]:
    listener = progress.listener
    if listener:
        listener.begin(kind)
    try:
        yield
    finally:
        if listener:
            listener.end(kind)


def _backward(run: Callable[..., Any]) -> Callable[..., Any]:
    def backward(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return run(*args, **kwargs)
        outer = activity.in_backward, activity.module
        with _heard("backward"), phase("backward"), sites.calling_backward():
            activity.in_backward, activity.module = True, None
            try:
                return run(*args, **kwargs)
            finally:
                activity.in_backward, activity.module = outer
                if not activity.in_backward and modules.is_following:
                    modules.tag_all()

    return backward


def _step(run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def step(self: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return run(self, *args, **kwargs)
        progress.steps += 1
        with _heard("optimizer"), phase("optimizer", type(self).__name__):
            try:
                return run(self, *args, **kwargs)
            finally:
                tally.step(self)
                if modules.is_following:
                    roles.tag_optimizer(self)

    return step
