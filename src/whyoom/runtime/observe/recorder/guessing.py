"""What the trace alone says of a request: its stack, its line's text, and what marks said of one like it."""

import functools
import linecache
import os
import re
from itertools import takewhile
from typing import Any, NamedTuple

from whyoom.core.capture.events import Origin
from whyoom.runtime.observe.activity import ModuleName
from whyoom.runtime.observe.labels import Form, Label
from whyoom.runtime.process import frames
from whyoom.runtime.process.frames import Line

_MOST_KEPT = 50_000  # sizes that never repeat must not fill the host
# C++ frames, in a script's own history, and the compiler's generated files.
_NOT_SOURCE = re.compile(r"^(\?\?|)$|\.(c|cc|cpp|cu|h|hpp|S|so[.\d]*)$|torchinductor")
_CALL = re.compile(r"\.(\w+)\(")
_UPLOADS = {"to", "cuda", "as_tensor", "tensor", "load"}
_COPIES = {"clone", "contiguous", "reshape", "cat", "stack"}
_FACTORY = re.compile(r"(new_)?(zeros|ones|empty|full|rand|randn|randint|randperm|arange|linspace|eye)(_like)?")


class Stack(NamedTuple):
    line: Line
    innermost: tuple[str, int] | None  # None when no Python code asked, as in backward
    identity: int  # the same whether or not our own frames are in it
    in_optimizer: bool


NO_STACK = Stack(Line(), None, 0, False)


class Stacks:
    """Reads the stacks of one snapshot, in which equal frames are one object."""

    def __init__(self) -> None:
        self._read: dict[tuple[int, ...], Stack] = {(): NO_STACK}

    def of(self, entry: dict[str, Any]) -> Stack:
        listed = entry.get("frames", ())
        key = tuple(map(id, listed))
        if key not in self._read:
            self._read[key] = _stack([(f["filename"], f["line"], f["name"]) for f in listed])
        return self._read[key]


def _stack(listed: list[tuple[str, int, str]]) -> Stack:
    listed = [frame for frame in listed if not _NOT_SOURCE.search(frame[0])]
    if not listed:
        return NO_STACK
    named = [frame for frame in listed if frames.owners[frame[0]] != frames.PLUMBING]
    in_optimizer = f"torch{os.sep}optim{os.sep}" in listed[0][0]
    return Stack(Line.among(named), listed[0][:2], hash((listed[0], *named)), in_optimizer)


@functools.lru_cache(maxsize=4096)
def guess(innermost: tuple[str, int] | None) -> tuple[str, Origin]:
    """The trace does not name operators. For those that autograd does not record, the line's text has to do."""
    calls = _CALL.findall(linecache.getline(*innermost)) if innermost else []
    if _UPLOADS.intersection(calls):
        return "_to_copy", "upload"
    if factory := next(filter(_FACTORY.fullmatch, calls), None):
        return factory, "factory"
    return next((call for call in calls if call in _COPIES), calls[0] if len(calls) == 1 else ""), "op"


class Learned:
    def __init__(self) -> None:
        self._learned: dict[tuple[int, int | None], tuple[Label, Form | None]] = {}

    def learn(self, stack: Stack, size: int, label: Label, form: Form | None) -> None:
        """Remember what marks said about a request, for when it comes again without them."""
        for key, new in (((stack.identity, size), (label, form)), ((stack.identity, None), (label, None))):
            old = self._learned.get(key)
            if old is None and len(self._learned) < _MOST_KEPT:
                self._learned[key] = new
            elif old is not None and old != new:
                self._learned[key] = _in_common(old[0], label), old[1] if old[1] == new[1] else None

    def recall(self, stack: Stack, size: int) -> tuple[Label, Form | None] | None:
        return self._learned.get((stack.identity, size)) or self._learned.get((stack.identity, None))


def _in_common(old: Label, new: Label) -> Label:
    """Of two requests that look the same in the trace, as those of like layers in a Sequential do."""
    module = old.module
    if module != new.module:
        pairs = zip(*(each.path.split(".") if each else [] for each in (old.module, new.module)), strict=False)
        shared = ".".join(name for name, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        module = ModuleName(shared, shared) if shared else None
    return Label(
        old.op if old.op == new.op else "",
        next((origin for origin in ("backward", "graph") if origin in (old.origin, new.origin)), old.origin),
        old.phase,
        old.line if old.line == new.line else Line(),
        module,
    )
