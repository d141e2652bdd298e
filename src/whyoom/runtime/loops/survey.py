"""Finds each number that a loop can reach, whoever owns it. No code of the job's is run for that."""

import bisect
import contextlib
import ctypes
import enum
import functools
import gc
import io
import itertools
import operator
import os
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.utils.data.dataloader import _BaseDataLoaderIter

from whyoom.runtime.loops import hooks, lanes, loaders, reaching, sizes
from whyoom.runtime.observe import holders, stack
from whyoom.runtime.process import frames

Path = tuple[Any, Any]  # the hash of the way to a thing, or a lane; and which of its numbers


class Kind(enum.Enum):
    VALUE = enum.auto()  # of a variable, an attribute or an item
    ELEMENTS = enum.auto()  # of a small tensor or array, which are all the same
    COUNT = enum.auto()  # inside one of Python's own iterators
    LEFT = enum.auto()  # items of an iterator
    LENGTH = enum.auto()
    LAST_KEY = enum.auto()
    DIMENSION = enum.auto()


class Place(NamedTuple):
    value: Any
    kind: Kind
    thing: Any  # that has the number
    key: Any = None
    owner: Any = None  # of an array, with the key that it is kept under


_THINGS, _ITEMS = 20_000, 200  # that are looked at: in all, and of one container
_LONGEST_CYCLE = 1_000_000
_OWN_DEPTH = 3  # to which the results in a loop's own variables are searched in each run, since they may differ
SEQUENCES = tuple(type(iter(each)) for each in (range(0), range(1 << 70), [0], (0,), "", "é"))
_FINITE = (*SEQUENCES, *(type(iter(each)) for each in ({0: 0}, {0: 0}.values(), {0: 0}.items(), {0}, deque([0]))))
# Python gives no way to set these, but their layout has not changed since 3.0: the words after the object's header.
WORDS: dict[Any, tuple[int, ...]] = {
    enumerate: (0,),
    itertools.count: (0,),
    itertools.repeat: (1,),
    itertools.islice: (1, 4),
    itertools.cycle: (2,),
}
_WRAPPERS = (*WORDS, zip, map, filter, itertools.chain, type(iter(int, 0)), functools.partial)
_NOTHING_MOVES = (types.ModuleType, types.CodeType, enum.Enum, nn.Parameter, torch.optim.Optimizer, io.IOBase)
_STANDARD_DATA = ("types", "argparse", "collections", "builtins", "contextlib")
_HOOKS = ("_modules", "_forward_pre_hooks", "_forward_hooks", "_backward_hooks", "forward")


def word(iterator: Any, at: int) -> ctypes.c_ssize_t:
    return ctypes.c_ssize_t.from_address(id(iterator) + object.__basicsize__ + at * ctypes.sizeof(ctypes.c_ssize_t))


def filled(items: Any) -> int:
    """A ring that was made at its full length holds None or 0 where it has no item yet."""
    if isinstance(items, dict | deque) or not len(items) or not _is_blank(items[-1]) or type(items[0]) in sizes.PLAIN:
        return len(items)
    return bisect.bisect(range(len(items)), False, key=lambda at: _is_blank(items[at]))


def _complete(ring: Iterator[Any]) -> None:
    """One whole turn leaves a cycle where it was, and with all its items, which a leap could only fill with copies."""
    source, *saved = gc.get_referents(ring)[-2:]
    if type(source) in SEQUENCES and 0 < (left := operator.length_hint(source)) < _LONGEST_CYCLE:
        deque(itertools.islice(ring, left + len(saved[0])), 0)


def _is_blank(item: Any) -> bool:
    return item is None or (type(item) is int and not item)


class Survey:
    """Of one loop. Most of what it reaches never changes, so a survey may keep to what has led to a change."""

    def __init__(self) -> None:
        self.values: dict[Path, Any] = {}  # as last seen
        self.tops: dict[Path, Any] = {}  # of those that move
        self.whole_looks = 3  # that are due
        self.open_files: set[str] = set()  # for writing
        self.has_streams = False  # iterators that cannot be moved
        self._parents: dict[int, Path] = {}
        self._focus: dict[int, set[Any]] = {}  # the keys of each thing that lead to a change
        self._growing: set[int] = set()

    @property
    def is_growing(self) -> bool:
        return bool(self._growing)

    def attend_to(self, path: Path) -> None:
        if path[1] is Kind.LENGTH:
            self._growing.add(path[0])
        way: Path | None = path
        while way is not None and way[1] not in self._focus.setdefault(way[0], set()):
            self._focus[way[0]].add(way[1])
            way = self._parents.get(way[0])

    def look(
        self, frame: types.FrameType | None, iterator: Any, *, is_whole: bool = False, is_narrow: bool = False
    ) -> dict[Path, Place]:
        """A narrow look reads only the numbers that have moved before, and not those beside them."""
        roots: list[tuple[Any, Any]] = [("iterator", iterator)]
        for depth in itertools.count():
            if frame is None:
                break
            author = frames.owners[frame.f_code.co_filename]
            roots += [(depth, frame)] * (not depth or author != frames.PLUMBING)
            roots += [((depth, "globals"), frame.f_globals)] * (author == frames.USER)
            frame = frame.f_back
        roots += reaching.scopes.items() if len(roots) > 1 else ()
        found: dict[Path, Place] = {}
        seen: dict[int, Any] = {}
        pending = deque(
            (hash(name), thing, None, _OWN_DEPTH * (name == 0 and not is_narrow))
            for name, thing in roots
            if not is_narrow or hash(name) in self._focus
        )
        while pending and len(seen) < _THINGS:
            at, thing, owner, reach = pending.popleft()
            if id(thing) in seen:
                continue
            seen[id(thing)] = thing
            try:  # -1 and -2 have one hash
                for key, part in self._parts(at, thing, owner, found, is_narrow):
                    if _is_number(cast(Any, type(part))):
                        if (value := lanes.number(part)) is not None and not isinstance(thing, tuple):
                            found[at, key] = Place(value, Kind.VALUE, thing, key)
                    elif type(part) not in sizes.PLAIN:
                        is_own = reach > 0 and type(part) in (list, tuple, dict, Tensor)
                        is_near = is_whole or is_own or type(thing) is types.GeneratorType  # and its outer loops
                        if (below := hash((at, key, key == -1))) in self._focus or is_near:
                            self._parents[below] = at, key
                            pending.append((below, part, (thing, key), (reach - 1) * is_own))  # type: ignore[arg-type]
            except Exception:  # another thread is changing it, or it is odd
                continue
        return found

    def _parts(
        self, at: int, thing: Any, owner: Any, found: dict[Path, Place], is_narrow: bool
    ) -> Iterable[tuple[Any, Any]]:
        """Notes the numbers that are the thing's own, and gives what it holds."""
        kind = type(thing)
        if issubclass(kind, dict):
            return self._entries(at, thing, found, is_narrow)
        if issubclass(kind, list | deque | tuple) or (
            sizes.is_array(thing) and thing.dtype == object and thing.ndim == 1
        ):
            items = tuple.__getitem__(thing, slice(None)) if issubclass(kind, tuple) else thing
            length = filled(thing) if not issubclass(kind, tuple) else len(items)
            found[at, Kind.LENGTH] = Place(length, Kind.LENGTH, thing)
            count = min(length, 1 if at in self._growing or length > _ITEMS else length)
            return [(back - len(items), items[back]) for back in range(length - count, length)]
        if issubclass(kind, _NOTHING_MOVES):
            if issubclass(kind, io.IOBase) and not thing.closed:
                self.has_streams |= not thing.writable()
                if thing.writable() and isinstance(name := getattr(thing, "name", None), str):
                    self.open_files.add(os.path.abspath(name))
            return [("groups", vars(thing).get("param_groups"))] if issubclass(kind, torch.optim.Optimizer) else ()
        if issubclass(kind, Tensor) or sizes.is_array(thing):
            if (kind is Tensor or sizes.is_array(thing)) and sizes.is_dense(thing):
                for dimension, size in enumerate(thing.shape):
                    found[at, dimension] = Place(size, Kind.DIMENSION, thing, dimension, owner)
                if (value := lanes.number(thing)) is not None:
                    found[at, Kind.ELEMENTS] = Place(value, Kind.ELEMENTS, thing)
            return ()
        if issubclass(kind, _FINITE):
            found[at, Kind.LEFT] = Place(operator.length_hint(thing), Kind.LEFT, thing)
            return ()
        if issubclass(kind, _BaseDataLoaderIter):
            if (left := loaders.left(thing)) is not None:
                found[at, Kind.LEFT] = Place(left, Kind.LEFT, thing)
                return ()
            self.has_streams |= "_dataset_fetcher" not in vars(thing)  # the workers have it
            return [("fetcher", getattr(vars(thing).get("_dataset_fetcher"), "__dict__", None))]
        if kind is itertools.cycle:
            _complete(thing)
        if kind in _WRAPPERS:
            for position in WORDS.get(kind, ()):
                found[at, position] = Place(word(thing, position).value, Kind.COUNT, thing, position)
            return [
                (f"part {n}", each) for n, each in enumerate(gc.get_referents(thing)) if type(each) not in sizes.PLAIN
            ]
        if kind is types.CellType:
            return [(0, thing.cell_contents)]
        self.has_streams |= (
            hasattr(kind, "__next__") and not hasattr(thing, "__dict__") and kind is not types.GeneratorType
        )
        return _members(thing)

    def _entries(
        self, at: int, thing: dict[Any, Any], found: dict[Path, Place], is_narrow: bool
    ) -> Iterable[tuple[Any, Any]]:
        found[at, Kind.LENGTH] = Place(dict.__len__(thing), Kind.LENGTH, thing)
        last = next(reversed(dict.keys(thing)), None)
        if type(last) is int:
            found[at, Kind.LAST_KEY] = Place(last, Kind.LAST_KEY, thing)
        if at in self._growing and "__name__" not in dict.keys(thing) and dict.__len__(thing) > _ITEMS:
            return ()
        if is_narrow:
            return [(key, dict.get(thing, key)) for key in self._focus.get(at, ())]
        items = itertools.islice(dict.items(thing), 10 * _ITEMS if "__name__" in dict.keys(thing) else _ITEMS)
        return [(key, part) for key, part in items if type(key) is int or (type(key) is str and _may_move(key, part))]


@functools.cache
def _is_number(kind: Any) -> bool:
    is_numpys = getattr(kind, "__module__", "") == "numpy" and kind.__name__ not in ("ndarray", "memmap")
    return kind in (int, float) or is_numpys


def _may_move(key: str, part: Any) -> bool:
    """Constants' tables, and the many that each module keeps for hooks and weights, are most of what a loop reaches."""
    if type(part) in (int, float):
        return True
    is_empty = type(part) in (dict, OrderedDict, set) and not part and key.startswith("_")
    return not (is_empty or (key.isupper() and len(key) > 8) or key in ("__builtins__", "_parameters", "__spec__"))


def _members(thing: Any) -> Iterable[tuple[Any, Any]]:
    kind: Any = type(thing)
    if kind is types.FrameType:
        return stack.variables(thing).items() if thing.f_code.co_flags & 1 else ()
    if kind is types.GeneratorType:
        if thing.gi_frame is None or thing.gi_running:
            return ()
        held = gc.get_referents(thing if sys.version_info >= (3, 11) else thing.gi_frame)
        inner = (each.iterator if type(each) is hooks.Items else each for each in held)
        return [("frame", thing.gi_frame), *enumerate(each for each in inner if issubclass(type(each), Iterator))]
    if kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
        return [("self", thing.__self__)]
    if kind is types.FunctionType:
        is_users = frames.owners[thing.__code__.co_filename] == frames.USER
        return [("cells", thing.__closure__), *([("defaults", thing.__defaults__), (0, vars(thing))] * is_users)]
    if issubclass(kind, type):
        return list(vars(thing).items()) if _owner(thing) == frames.USER else ()
    if _owner(kind) is None:
        return ()
    if issubclass(kind, nn.Module) and kind.__module__.startswith("torch.nn.modules."):
        return [(name, part) for name in _HOOKS if (part := vars(thing).get(name))]
    own = list(holders.slots(thing).items())
    with contextlib.suppress(AttributeError):
        own.append(("vars", object.__getattribute__(thing, "__dict__")))
    return [*own, ("__class__", kind)] if _owner(kind) == frames.USER else own


@functools.cache
def _owner(kind: Any) -> int | None:
    """None for Python's own machinery and for ours, such as locks, queues and loggers, whose counts must stay true."""
    module = str(getattr(kind, "__module__", "builtins"))
    if (package := module.partition(".")[0]) in _STANDARD_DATA:
        return frames.PLUMBING
    if (package in sys.stdlib_module_names and package != "__main__") or package == "whyoom":
        return None
    file = getattr(sys.modules.get(module), "__file__", None)
    return frames.owners[file] if isinstance(file, str) else frames.USER if module == "__main__" else frames.LIBRARY
