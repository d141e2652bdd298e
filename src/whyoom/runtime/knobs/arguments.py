"""Knobs such as `PPO.batch_size`: an argument of a function, of a method, or of any method of a class."""

import functools
import math
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from whyoom.core import libraries
from whyoom.runtime.knobs.sightings import saw
from whyoom.runtime.process import patches
from whyoom.runtime.process.imports import after_import

if TYPE_CHECKING:
    from whyoom.core.changes import Change


def install(changes: list["Change"]) -> None:
    changed = {change.knob for change in changes}
    for knob in libraries.knobs().values():
        if knob.name not in changed:
            after_import(knob.module, functools.partial(_watch, knob.name))
    if changes:
        from whyoom.runtime.knobs import definitions

        for change in changes:
            owner = change.knob.partition(".")[0]
            definitions.when_defined(owner, functools.partial(_hook, change.knob, change))


def _watch(knob: str, module: ModuleType) -> None:
    _hook(knob, None, module)


def _hook(knob: str, change: "Change | None", holder: Any) -> None:
    """`holder` is a module's namespace, a module or a class, in which the knob's owner may be."""
    name, _, parameter = knob.partition(".")
    space = holder if isinstance(holder, dict) else vars(holder)
    owner = space.get(name)
    if isinstance(owner, type):
        for method in _methods_taking(owner, parameter):
            patches.wrap(owner, method, lambda function: _wrapped(function, knob, change))
        if hasattr(owner, "__post_init__") and parameter in getattr(owner, "__dataclass_fields__", ()):
            _reach_subclasses(owner, knob, change)
        if change is not None and change.value is not None and hasattr(owner, "_setup_model"):
            _reapply_after_load(owner, parameter, change)
    elif isinstance(owner, FunctionType) and parameter in _parameters(owner):
        wrapper = functools.wraps(owner)(_wrapped(owner, knob, change))
        space.update({name: wrapper}) if isinstance(holder, dict) else patches.replace(holder, name, wrapper)


def _methods_taking(owner: type, parameter: str) -> list[str]:
    """The constructor, or else the methods that configure it, such as RLlib's `training`."""
    found: dict[str, None] = {}
    for base in owner.__mro__:
        for name, member in vars(base).items():
            if isinstance(member, FunctionType) and parameter in _parameters(member):
                own = getattr(owner, name)
                if isinstance(own, FunctionType) and {parameter, "**"} & set(_parameters(own)):
                    found[name] = None
    return ["__init__"] if "__init__" in found else [name for name in found if not name.startswith("_")]


def _parameters(function: Callable[..., Any]) -> dict[str, tuple[int | None, Any]]:
    """By name, the position and the default. "**" stands for further keywords."""
    import inspect

    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {
        "**" if each.kind is each.VAR_KEYWORD else each.name: (
            None if each.kind is each.KEYWORD_ONLY else at,
            each.default,
        )
        for at, each in enumerate(listed)
    }


def _wrapped(function: Callable[..., Any], knob: str, change: "Change | None") -> Callable[..., Any]:
    parameter = knob.partition(".")[2]
    position, default = _parameters(function).get(parameter, (None, None))

    def with_knob(*args: Any, **kwargs: Any) -> Any:
        by_position = position is not None and position < len(args)
        value = args[position] if position is not None and by_position else kwargs.get(parameter, default)
        # A loader that is given its batches, as frameworks do when they rebuild one, refuses a batch size.
        if change is not None and change.value is not None and kwargs.get("batch_sampler") is None:
            value = change.python_value()
            if position is not None and by_position:
                args = (*args[:position], value, *args[position + 1 :])
            else:
                kwargs[parameter] = value
        try:
            return function(*args, **kwargs)
        finally:
            if type(value) is not int and args:  # left to the owner's own default
                value = getattr(args[0], parameter, None)
            saw(knob, value, whole=_whole(knob, args), changed=change is not None)

    return with_knob


def _whole(knob: str, args: tuple[Any, ...]) -> int | None:
    names = libraries.knob(knob).share_of if args else ()
    try:
        return math.prod(int(getattr(args[0], name)) for name in names) if names else None
    except (AttributeError, TypeError, ValueError):
        return None


def _reach_subclasses(owner: Any, knob: str, change: "Change | None") -> None:
    """A dataclass's subclass, as TRL's SFTConfig is of TrainingArguments, has a constructor of its own."""
    parameter = knob.partition(".")[2]

    @patches.around(owner, "__post_init__")
    def finish_changed(finish: Callable[..., Any], self: Any, *args: Any) -> Any:
        if change is not None and change.value is not None:
            object.__setattr__(self, parameter, change.python_value())
        try:
            return finish(self, *args)
        finally:  # only now has a default of None become a value
            value = getattr(self, parameter, None)
            saw(knob, int(value) if type(value) is bool else value, changed=change is not None)


def _reapply_after_load(owner: Any, parameter: str, change: "Change") -> None:
    """Stable-Baselines3's `load` restores the saved values over the constructor's, just before it calls this."""

    @patches.around(owner, "_setup_model")
    def set_up_changed(set_up: Callable[[Any], Any], self: Any) -> Any:
        if type(getattr(self, parameter, None)) is int:
            setattr(self, parameter, change.python_value())
        return set_up(self)
