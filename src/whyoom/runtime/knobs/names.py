"""Finds how the script would name a module: `model.policy.features_extractor`, and a line at which that name works."""

import dis
import keyword
import os
import re
import sys
import weakref
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

from whyoom.core.capture.events import Offer
from whyoom.runtime.observe import stack
from whyoom.runtime.process import frames, session

_OBJECTS, _DEPTH, _ITEMS, _SCANS = 2000, 4, 64, 12
_SAVES_MEMORY = re.compile(
    r"enable_(slicing|tiling|\w+_checkpointing)|[a-z]+_checkpointing_enable|set_grad_checkpointing"
)
_OFFLOADS = "enable_model_cpu_offload"  # of a pipeline, which is no module
_OPAQUE = (type, ModuleType, FunctionType, MethodType, str, bytes, int, float, torch.Tensor, torch.optim.Optimizer)


class Name(NamedTuple):
    code: str
    where: str  # "file:line" of a statement that is running, and before which the name works


_known: dict[int, tuple["weakref.ref[nn.Module]", Name]] = {}
_scans = 0


def of(module: nn.Module) -> Name | None:
    reference, name = _known.get(id(module), (None, None))
    return name if reference is not None and reference() is module else None


def look_for(module: nn.Module) -> None:
    """Call as an outermost module is called. Every other module that the same variables lead to is named too."""
    global _scans
    if of(module) or _scans >= _SCANS:
        return
    _scans += 1
    for frame in _likeliest_first():
        where = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        for code, found in _objects(frame):
            if not issubclass(type(found), nn.Module):
                if any(_OFFLOADS in vars(base) for base in type(found).__mro__):
                    session.write(Offer, code, where, _OFFLOADS)
            elif not of(found):
                _known[id(found)] = weakref.ref(found), Name(code, where)
                for method in sorted(_switches(found)):
                    session.write(Offer, code, where, method)
        if of(module):
            return


def _switches(module: nn.Module) -> set[str]:
    bases = type(module).__mro__[:-2]  # but for nn.Module and object
    return {name for base in bases for name in vars(base) if _SAVES_MEMORY.fullmatch(name)}


def _likeliest_first() -> list[FrameType]:
    """A line before the training loop runs once, and after the model is made. Another project's clone comes last."""
    chain: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        name = frame.f_code.co_name
        if frames.owners[frame.f_code.co_filename] == frames.USER and (name == "<module>" or name[0] != "<"):
            chain.insert(0, frame)
        frame = frame.f_back
    here = os.getcwd() + os.sep
    return sorted(
        chain, key=lambda each: (not os.path.abspath(each.f_code.co_filename).startswith(here), not _is_in_a_loop(each))
    )


def _is_in_a_loop(frame: FrameType) -> bool:
    jumps = (each for each in dis.get_instructions(frame.f_code) if "JUMP" in each.opname)
    return any(each.argval <= frame.f_lasti < each.offset for each in jumps)


def _objects(frame: FrameType) -> Iterator[tuple[str, Any]]:
    """The shortest name first. A loop's variable stands for a different module each time, so it is no name."""
    looping = {
        after.argval for before, after in pairwise(dis.get_instructions(frame.f_code)) if before.opname == "FOR_ITER"
    }
    variables = frame.f_globals | stack.variables(frame)
    pending = deque((name, value, 0) for name, value in variables.items() if name[0] != "_" and name not in looping)
    seen, others = set(), 0
    while pending:
        name, value, depth = pending.popleft()
        if id(value) in seen or value is None or issubclass(type(value), _OPAQUE):
            continue
        seen.add(id(value))
        yield name, value
        if issubclass(type(value), nn.Module):
            pending += ((name + _step(value, key), child, depth) for key, child in value._modules.items())
        elif depth < _DEPTH and (others := others + 1) < _OBJECTS:
            pending += ((name + step, part, depth + 1) for step, part in _parts(value))


def _step(parent: nn.Module, key: str) -> str:
    if key.isidentifier() and not keyword.iskeyword(key):
        return f".{key}"
    if isinstance(parent, nn.Sequential | nn.ModuleList):
        return f"[{list(parent._modules).index(key)}]"
    return f".get_submodule({key!r})"


def _parts(value: Any) -> list[tuple[str, Any]]:
    """Without running any of the object's own code."""
    if type(value) in (list, tuple):
        return [(f"[{index}]", part) for index, part in enumerate(value[:_ITEMS])]
    if type(value) is dict:
        items = list(value.items()) if len(value) <= _ITEMS else []
        return [(f"[{key!r}]", part) for key, part in items if type(key) in (str, int)]
    try:
        attributes = dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return []
    return [(f".{key}", part) for key, part in attributes.items() if type(key) is str and key.isidentifier()]
