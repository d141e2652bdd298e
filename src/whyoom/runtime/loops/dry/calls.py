"""What a dry iteration does about a call: run it if it is pure and small, enter it, or leave it out."""

import builtins
import dis
import functools
import heapq
import inspect
import math
import random
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from whyoom.runtime.loops import items
from whyoom.runtime.loops.dry import chances, containers, unknown
from whyoom.runtime.loops.dry.journal import Journal
from whyoom.runtime.loops.dry.scout import PERIOD, STAGE, Scout, is_array, is_small, on_device, stale
from whyoom.runtime.loops.dry.unknown import (
    CLOCK,
    OPAQUE,
    OUTCOME,
    PLAIN,
    RANKS,
    SCORE,
    UNKNOWNS,
    Function,
    Items,
    UndecidedError,
)
from whyoom.runtime.process import frames

Handler = Callable[[Scout, int, Any, list[Any], dict[str, Any]], Any]

_FEW = 64  # random numbers, or elements of a new tensor, that are made for real
_SHAPES = frozenset({"shape", "size", "dim", "ndim", "numel", "dtype", "device", "is_cuda", "keys", "requires_grad"})
_PURE_MODULES = {"math", "_bisect", "bisect", "_operator", "posixpath", "statistics", "_statistics", "typing"}
_PURE_BUILTINS = frozenset(
    "abs all any bool callable dict float format frozenset hash id int issubclass list ord pow range repr round "  # noqa: SIM905
    "set slice str sum tuple type".split()
)
_QUESTIONS = re.compile(r"_?(is|has)_\w+|get_(rank|world_size|default_dtype)|device(_count)?|current_device|Size")
_SETUP = re.compile(r"\w*_available|_?is_\w+_(enabled|installed|version|greater_or_equal)")
_CACHED = type(functools.cache(int))
_TINY_FACTORIES = {"rand", "randn", "randint", "randperm", "tensor", "as_tensor", "multinomial", "bernoulli"}
_TORCH_FACTORIES = re.compile(r"zeros|ones|empty|arange")
_NUMPY_WRITES = re.compile(
    r"save.*|load.*|from(file|buffer)|put.*|copyto|fill.*|sort|shuffle|seed|memmap|tofile|at|set.*"
)
_NUMPY_FACTORIES = re.compile(r"zeros|ones|empty|full|arange|linspace|eye|tile|repeat|pad|resize")
_SUMMARIES = {"mean", "sum", "std", "var", "min", "max", "median", "nanmean", "average"}
_BYSTANDERS = re.compile(r"Env|ProgressBar|ProgressCallback|Logger|Summary|Profiler|Writer|Printer")
_CLOCKS = re.compile(r"time(_ns)?|(perf_counter|monotonic|process_time)(_ns)?|now|utcnow|today")
_KEEPS_COUNT = re.compile(r"Buffer|Memory|Storage|Replay|Schedule|Curriculum|EarlyStop")
_WITHOUT_WEIGHTS = re.compile(r"torch\.nn\.modules\.(loss|distance|activation|pooling|upsampling|padding|flatten)")
_NEVER_ENTERED = {
    "numpy",
    "tqdm",
    "pandas",
    "scipy",
    "PIL",
    "gym",
    "gymnasium",
    "rich",
    "datasets",
    "wandb",
    "h5py",
    "ray",
}

followed: set[str] = set()  # libraries whose code is entered: those that run the job's loops, or hold its counters
_numbers_of: dict[int, dict[str, Any]] = {}  # by the id of an object whose methods were left out, as they first were


def call(scout: Scout, site: int, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    kind: type = type(function)
    if (kind is FunctionType or kind is _CACHED) and _is_about_setup(function) and set(map(type, args)) <= {str}:
        return _question(scout, site, function, args, kwargs)
    if kind is MethodType and type(function.__func__) is FunctionType and not isinstance(function.__self__, _OWN_RULES):
        owner = function.__self__
        if (target := _to_enter(function.__func__, _class_of(owner))) is not None:
            return _enter(scout, site, target, [owner, *args], kwargs)
    elif kind is FunctionType and (target := _to_enter(function, None)) is not None:
        return _enter(scout, site, target, args, kwargs)
    elif kind is functools.partial:
        return call(scout, site, function.func, [*function.args, *args], function.keywords | kwargs)
    elif kind is Function:
        return function.call(scout, args, kwargs)
    elif kind in UNKNOWNS:
        return left_out(scout, site, args, kwargs, function.rank)
    elif isinstance(function, nn.Module):
        return _forward(scout, site, function, args, kwargs)
    elif not hasattr(function, "__name__") or kind is _CACHED:
        inner = getattr(function, "__wrapped__", None) or getattr(function, "__call__", None)  # noqa: B004
        if type(inner) in (MethodType, FunctionType):
            return call(scout, site, inner, args, kwargs)
    owner = getattr(function, "__self__", None)
    if owner is None or isinstance(owner, ModuleType | type):
        try:
            handler = _handler(function)
        except TypeError:  # it has no hash
            handler = _library
    else:
        handler = _method_handler(_class_of(owner), getattr(function, "__name__", ""))
    result = handler(scout, site, function, args, kwargs)
    plain = getattr(function, "__func__", function)  # one of Cython's has a code object too, which is empty
    is_none = type(result) in UNKNOWNS and type(plain) is FunctionType and _returns_nothing(plain.__code__)
    return None if is_none else result


@functools.lru_cache(8192)
def _is_about_setup(function: Any) -> bool:
    """As a library's `is_xla_available()` is, whose answer stays the same."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code is not None and frames.owners[code.co_filename] != frames.USER and bool(_SETUP.fullmatch(code.co_name))


@functools.lru_cache(8192)
def _returns_nothing(code: CodeType) -> bool:
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return False
    for before, each in pairwise(dis.get_instructions(code)):
        constant = each if each.opname == "RETURN_CONST" else before
        is_none = constant.opname.endswith("_CONST") and constant.argval is None
        if each.opname.startswith("RETURN_") and (not is_none or (each.is_jump_target and constant is before)):
            return False
    return True


def left_out(scout: Scout, site: int, args: list[Any], kwargs: dict[str, Any], rank: int) -> Any:
    values = (*args, *kwargs.values()) if kwargs else args
    for value in values:
        if type(value) in UNKNOWNS:
            rank = max(rank, value.rank)
        elif type(value) not in PLAIN and isinstance(value, Tensor | nn.Module):
            rank = max(rank, SCORE.rank)
    if rank == SCORE.rank:
        on_device.add(site)
    scout.marks.add(site)
    scout.note(site, values)
    return RANKS[rank]


def attribute(scout: Scout, site: int, owner: Any, name: str) -> Any:
    kind: type = type(owner)
    if kind in UNKNOWNS:
        if name in ("cuda", "backward", "to", "item"):
            return RANKS[max(owner.rank, SCORE.rank)]
        return OPAQUE if name in _SHAPES else RANKS[owner.rank]
    if (getter := _getter(kind, name)) is not None:
        return _enter(scout, site, getter, [owner], {})
    if name in ("data", "grad", "T", "mT") and isinstance(owner, Tensor) and not is_small(owner):
        return SCORE
    try:
        value = getattr(owner, name)
    except UndecidedError as error:
        return error.unknown
    return _unless_moved(owner, name, value) if id(owner) in _numbers_of else value


def special(scout: Scout, site: int, owner: Any, name: str, *args: Any) -> Any:
    """For an operator on an object of a class that is written in Python."""
    method = getattr(type(owner), name, None)
    if type(method) is FunctionType and (target := _to_enter(method, _class_of(owner))) is not None:
        return _enter(scout, site, target, [owner, *args], {})
    if name == "__len__":
        return _unless_moved(owner, name, len(owner))
    if name == "__getitem__" and (isinstance(owner, Mapping | nn.Module | type) or type(method) is not FunctionType):
        return owner[args[0]]
    return left_out(scout, site, [], {}, OPAQUE.rank)


def iterable(scout: Scout, site: int, value: Any) -> Items:
    if (found := containers.as_items(scout, value)) is not None:
        return found
    if type(value) in UNKNOWNS:
        return Items(None, lambda _: value)
    if type(value).__module__.startswith("tqdm"):
        return iterable(scout, site, value.iterable)
    if isinstance(value, DataLoader):
        on_device.add(site)
        scout.note(site, [value.batch_size, getattr(value.batch_sampler, "batch_size", None)])
        _probe_loader(scout, site + 2, value.dataset, value.collate_fn)
    elif type(found := special(scout, site, value, "__iter__")) is Items:
        return found
    try:
        return Items(len(value), lambda _: OPAQUE)
    except (TypeError, NotImplementedError, UndecidedError):
        return Items(None, lambda _: OPAQUE)


def _combined(scout: Scout, site: int, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if function.__name__ == "trange":
        args = [_pure(scout, site, range, args, {})]
    if not args:
        return OPAQUE
    parts = [iterable(scout, site, each) for each in (args if function is zip else args[:1])]
    return containers.combined(function, parts, args[1] if len(args) > 1 else kwargs.get("start", 0))


def _probe_loader(scout: Scout, site: int, dataset: Any, collate: Any = None) -> None:
    """One item shows whether a setting has changed the size of all."""
    if type(dataset) not in UNKNOWNS and not isinstance(dataset, torch.utils.data.IterableDataset):
        outer, scout.journal = scout.journal, Journal(scout.journal)
        try:
            item = special(scout, site, dataset, "__getitem__", 0)
            if collate is not None:
                call(scout, site + 1, collate, [[item]], {})
        except Exception:  # it may need a worker, or other keys
            pass
        finally:
            scout.journal.undo()  # such as a cache, which would be left with unknown items
            scout.journal = outer


@functools.lru_cache(8192)
def is_followed(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ == "__main__" or (isinstance(file, str) and _is_followed_file(file, kind))


def follow(file: str) -> None:
    if (package := _package(file)) and package not in followed | _NEVER_ENTERED:
        followed.add(package)
        _to_enter.cache_clear()
        _getter.cache_clear()
        is_followed.cache_clear()


_OWN_RULES = (random.Random, Tensor)
_class_of: Callable[[object], type] = type


def _package(file: str) -> str:
    return (frames.package_path(file) or "").partition("/")[0] if frames.owners[file] == frames.LIBRARY else ""


def _is_followed_file(file: str, kind: type | None) -> bool:
    if frames.owners[file] == frames.USER or file.endswith("torch/utils/data/dataset.py"):
        return True
    package = _package(file)
    if kind is not None and package and package not in _NEVER_ENTERED and _KEEPS_COUNT.search(kind.__name__):
        return True
    return package in followed


@functools.lru_cache(8192)
def _to_enter(function: FunctionType, kind: type | None) -> FunctionType | None:
    """The function itself, or the one that a decorator of torch's or of ours has wrapped."""
    file = function.__code__.co_filename
    if _is_followed_file(file, kind):
        is_world = kind is not None and _BYSTANDERS.search(kind.__name__) and frames.owners[file] != frames.USER
        return None if is_world or (kind and issubclass(kind, torch.optim.Optimizer)) else function
    inner = getattr(function, "__wrapped__", None)
    return _to_enter(inner, kind) if type(inner) is FunctionType and not file.endswith("contextlib.py") else None


@functools.lru_cache(8192)
def descriptor(kind: type, name: str) -> Any:
    return next((vars(each)[name] for each in kind.__mro__ if name in vars(each)), None)


@functools.lru_cache(8192)
def _getter(kind: type, name: str) -> FunctionType | None:
    function = found.fget if isinstance(found := descriptor(kind, name), property) else None
    return _to_enter(function, kind) if type(function) is FunctionType else None


def _enter(scout: Scout, site: int, function: FunctionType, args: list[Any], kwargs: dict[str, Any]) -> Any:
    result = scout.enter(scout, function, args, kwargs)
    return left_out(scout, site, args, kwargs, OPAQUE.rank) if result is NotImplemented else result


def _unless_moved(owner: Any, name: str, value: Any) -> Any:
    """A library's counter that real iterations have moved, and dry ones cannot."""
    first = _numbers_of.get(id(owner))
    return (
        SCORE if first is not None and type(value) in (int, float) and first.setdefault(name, value) != value else value
    )


def _forward(scout: Scout, site: int, module: nn.Module, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """The user's own is entered, for the counters and random choices that it may hold."""
    left_out(scout, site, [module, *args], kwargs, SCORE.rank)
    module = module._modules.get("_orig_mod") or module._modules.get("module") or module
    forward = getattr(type(module), "forward", None)
    if type(forward) is not FunctionType or frames.owners[inspect.unwrap(forward).__code__.co_filename] != frames.USER:
        return SCORE
    key = (id(module), *(each for each in (*args, *kwargs.values()) if type(each) in PLAIN))
    if (seen := scout.passes.get(key)) is None:
        outer, effects = (scout.marks, scout.sizes), scout.effects
        scout.marks, scout.sizes = set(), {}
        try:
            call(scout, site, forward, [module, *args], kwargs)
        finally:
            on_device.add(path := hash(frozenset(scout.marks)))
            seen, (scout.marks, scout.sizes) = (path, scout.sizes), outer
        if effects == scout.effects:
            scout.passes[key] = seen
    scout.marks.add(seen[0])
    if not seen[1].items() <= scout.sizes.items():
        scout.sizes.update({key: max(size, scout.sizes.get(key, 0)) for key, size in seen[1].items()})
    return SCORE


@functools.lru_cache(8192)
def _handler(function: Any) -> Handler:
    name = getattr(function, "__name__", "")
    module = getattr(function, "__module__", None) or getattr(getattr(function, "__self__", None), "__name__", "")
    module = "numpy" if type(function).__name__ == "ufunc" else str(module)
    package = module.partition(".")[0]
    if getattr(builtins, name, None) is function:
        return _BUILTINS.get(name) or (_pure if name in _PURE_BUILTINS else _nothing)
    if isinstance(function, type) and issubclass(function, nn.Module | torch.optim.Optimizer):
        has_weights = not _WITHOUT_WEIGHTS.fullmatch(module) or function in (nn.MultiheadAttention, nn.PReLU)
        return _building if has_weights else _on_device
    if function is DataLoader:
        return _loader
    if package in ("time", "datetime", "timeit") and _CLOCKS.fullmatch(name):
        return lambda *_: CLOCK
    if package in ("tqdm", "rich") and name in ("tqdm", "tqdm_asyncio", "tqdm_notebook", "trange", "track"):
        return _combined
    if package == "_heapq" or function in (heapq.nlargest, heapq.nsmallest):
        return containers.heap
    if package == "torch" and name == "save":  # what is saved takes no more room for its counters
        return lambda scout, site, *_: left_out(scout, site, [], {}, OPAQUE.rank)
    if package == "torch":
        return _tiny_tensor if name in _TINY_FACTORIES else _question if _QUESTIONS.fullmatch(name) else _on_device
    if package == "numpy":
        return _library if _NUMPY_WRITES.fullmatch(name) or ".random" in module else _numpy
    if package in _PURE_MODULES or name in ("deque", "defaultdict", "OrderedDict", "timedelta", "getenv"):
        return _pure
    return (
        _building
        if name == "deepcopy"
        else _nothing
        if package in ("logging", "warnings") or name == "sleep"
        else _library
    )


@functools.lru_cache(8192)
def _method_handler(kind: type, name: str) -> Handler:
    package = kind.__module__.partition(".")[0]
    if issubclass(kind, Tensor):
        return _tensor_method
    if issubclass(kind, random.Random) or kind.__module__.startswith("numpy.random"):
        return _library if name in ("shuffle", "seed", "setstate", "set_state") else _random
    if kind.__name__.endswith("Queue") and name == "get":
        return _from_queue
    if issubclass(kind, list | deque | set | dict):
        return containers.method
    if issubclass(kind, str | int | float | tuple | range | frozenset) or (issubclass(kind, Mapping) and name == "get"):
        return _pure
    if package == "numpy":
        return _library if _NUMPY_WRITES.fullmatch(name) else _numpy
    if package == "pathlib" and name in ("exists", "is_file", "is_dir", "joinpath", "with_suffix", "with_name"):
        return _pure
    if issubclass(kind, nn.Module | torch.optim.Optimizer):
        return _on_device
    is_bystander = _BYSTANDERS.search(kind.__name__) and "Env" not in kind.__name__
    return _nothing if package in ("logging", "tqdm") or is_bystander else _library_method


def _nothing(*_: Any) -> Any:
    return OPAQUE


def _library(scout: Scout, site: int, _function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return left_out(scout, site, args, kwargs, OPAQUE.rank)


def _library_method(scout: Scout, site: int, method: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    _numbers_of.setdefault(id(method.__self__), {})
    if getattr(method, "__name__", "") in ("step", "recv", "get_last_lr"):
        scout.marks.add(site)
        return OUTCOME
    return left_out(scout, site, args, kwargs, OPAQUE.rank)


def _on_device(scout: Scout, site: int, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    owner = getattr(function, "__self__", None)
    if _TORCH_FACTORIES.fullmatch(getattr(function, "__name__", "")):
        scout.note_clock(args)
    return left_out(scout, site, [owner, *args] if isinstance(owner, Tensor | nn.Module) else args, kwargs, SCORE.rank)


def _building(scout: Scout, site: int, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    scout.builds |= isinstance(function, type) or any(isinstance(each, nn.Module) for each in args)
    return left_out(scout, site, args, kwargs, SCORE.rank if isinstance(function, type) else OPAQUE.rank)


def _loader(scout: Scout, site: int, _function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    _probe_loader(scout, site + 2, args[0] if args else kwargs.get("dataset"), kwargs.get("collate_fn"))
    on_device.add(site)
    return left_out(scout, site, args, kwargs, OPAQUE.rank)


def _question(scout: Scout, site: int, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return OPAQUE if unknown.within(args) else function(*args, **kwargs)


def _pure(scout: Scout, site: int, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    rank = -1
    for value in (*args, *kwargs.values()) if kwargs else args:
        if (kind := type(value)) in PLAIN:
            continue
        if kind is Items and value.length is not None and function in (list, tuple, sum, any, all):
            return _pure(scout, site, function, [containers.listed(scout, value), *args[1:]], kwargs)
        if kind in UNKNOWNS:
            rank = max(rank, value.rank)
        elif isinstance(value, Tensor) and not is_small(value):
            rank = max(rank, SCORE.rank)
        elif (
            isinstance(value, Iterator | DataLoader) or kind is FunctionType
        ):  # it would run the script's code for real
            rank = max(rank, OPAQUE.rank)
        elif kind in unknown.CONTAINERS:
            if function is sum and len(value) and isinstance(value[0] if kind is not dict else 0, Tensor):
                rank = SCORE.rank
            scout.spent += len(value) >> 5 if function.__name__[:6] != "bisect" else 0
    if len(args) > 1 and list in (kinds := (type(args[0]), type(args[1]))) and int in kinds:  # as for `bisect`
        containers.probe_members(scout, site, args[kinds.index(int)], args[kinds.index(list)])
    if rank >= 0:
        scout.note(site, [each for each in args if type(each) is int] if function is range else ())
        return RANKS[rank]
    try:
        result = function(*args, **kwargs)
    except UndecidedError as error:
        return error.unknown
    except Exception:
        if unknown.within(args):
            return OPAQUE
        raise
    return scout.new(result) if isinstance(result, list | dict | deque | set) and function is not getattr else result


def _numpy(scout: Scout, site: int, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    values = [getattr(function, "__self__", None), *args, *kwargs.values()]
    is_large = any(not is_small(each) for each in values if is_array(each) or isinstance(each, Tensor))
    if _NUMPY_FACTORIES.fullmatch(function.__name__):
        is_large |= _count(values) > _FEW
        on_device.add(site)
    if is_large or "out" in kwargs or any(isinstance(each, list | deque) and len(each) > 4096 for each in values):
        return left_out(scout, site, values, {}, OPAQUE.rank)
    if unknown.within(values):
        inside = [part for each in values if isinstance(each, list | tuple | deque) for part in each]
        rank = max((each.rank for each in inside if type(each) in UNKNOWNS), default=0)
        return RANKS[rank] if function.__name__ in _SUMMARIES else left_out(scout, site, values, {}, rank)
    scout.spent += 2
    return _pure(scout, site, function, args, kwargs)


def _count(values: Any) -> int:
    """At least as many elements as these arguments can ask for."""
    numbers = (_count(each) if type(each) in (tuple, list, torch.Size) else each for each in values)
    return math.prod(max(1, abs(each)) for each in numbers if hasattr(type(each), "__index__") and _is_number(each))


def _is_number(value: Any) -> bool:
    return type(value) not in UNKNOWNS and not is_array(value) and not isinstance(value, Tensor)


def _random(scout: Scout, site: int, method: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    name, is_pythons = method.__name__, isinstance(method.__self__, random.Random)
    if is_pythons:
        sized = [kwargs.get("k"), *args[1:]] if name in ("sample", "choices") else []
        count = _count(each for each in sized if type(each) is int)
    else:
        first = 0 if name in ("rand", "randn", "random", "standard_normal", "permutation") else 1
        first += name in ("randint", "integers", "uniform", "normal", "lognormal", "beta", "binomial", "gamma")
        count = _count([kwargs.get("size"), *args[first:]])
        scout.spent += 6 if name == "choice" else 1
    on_device.add(site)
    if count > _FEW // 4 or any(type(each) in UNKNOWNS for each in (*args, *kwargs.values())):
        return left_out(scout, site, args, kwargs, OPAQUE.rank)
    if not is_pythons and args and type(args[0]) in (list, deque) and (len(args[0]) > 4096 or unknown.within(args[0])):
        return OPAQUE
    _will_draw(scout, method.__self__)
    try:
        result = method(*args, **kwargs)
    except UndecidedError as error:
        return error.unknown
    chances.note_draw(scout, name, method.__self__, args, result)
    return scout.new(result) if type(result) is list else result


def _will_draw(scout: Scout, generator: Any) -> None:
    scout.effects += 1
    scout.draws += 1
    scout.journal.will_draw(generator)


def _tiny_tensor(scout: Scout, site: int, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Sizes and branches are also drawn with torch."""
    name, values = function.__name__, [*args, *kwargs.values()]
    if name in ("tensor", "as_tensor"):  # whose numbers are values, and no sizes
        is_few = type(args[0]) in (list, tuple) and len(args[0]) <= _FEW if args else False
        if not is_few or not set(map(type, args[0])) <= {int, float} or "device" in kwargs:
            flat = [len(each) if type(each) in (list, tuple) else each for each in args if type(each) not in PLAIN]
            return left_out(scout, site, flat, kwargs, SCORE.rank)
        return function(*args, **kwargs)
    shape = [*args[-1:], kwargs.get("size")] if name == "randint" and "size" not in kwargs else values
    scout.note_clock(shape)
    is_host = (
        str(kwargs.get("device") or torch.get_default_device() if _HAS_DEFAULT else kwargs.get("device", "cpu"))
        == "cpu"
    )
    if not is_host or _count([kwargs["size"]] if "size" in kwargs else shape) > _FEW // 8 or unknown.within(values):
        return left_out(scout, site, args, kwargs, SCORE.rank)
    if not all(is_small(each) for each in values if isinstance(each, Tensor)):
        return left_out(scout, site, args, kwargs, SCORE.rank)
    scout.spent += 6
    _will_draw(scout, kwargs.get("generator") or torch.default_generator)
    chances.note_draw(scout, name, None, args[:-1], result := function(*args, **kwargs))
    return result


_HAS_DEFAULT = hasattr(torch, "get_default_device")


def _tensor_method(scout: Scout, site: int, method: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    name, tensor = getattr(method, "__name__", ""), method.__self__
    if name in _SHAPES or name in ("element_size", "nelement", "is_floating_point"):
        return _pure(scout, site, method, args, kwargs)
    if name in ("item", "tolist", "long", "int", "float", "sum", "max", "min", "any", "all", "numpy") and is_small(
        tensor
    ):
        scout.spent += 2
        result = _pure(scout, site, method, args, kwargs)
        scout.drawn = (result, *scout.drawn[1:]) if tensor is scout.drawn[0] else scout.drawn
        return result
    if name.endswith("_") and is_small(tensor):
        stale.add(id(tensor))
    return left_out(scout, site, [tensor, *args], kwargs, SCORE.rank)


def _length(scout: Scout, site: int, _function: Any, args: list[Any], _kwargs: dict[str, Any]) -> Any:
    if (kind := type(args[0])) in UNKNOWNS:
        return getattr(args[0], "length", None) or OPAQUE
    return len(args[0]) if kind in unknown.CONTAINERS else special(scout, site, args[0], "__len__")


def _extreme(scout: Scout, site: int, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if len(args) == 2 and type(args[0]) in (int, float) and type(args[1]) in (int, float) and not kwargs:
        scout.probes[site] = 0, args[0] - args[1], None
        return function(*args)
    listed = [containers.listed(scout, each) if type(each) is Items else each for each in args]
    if len(listed) == 1 and type(listed[0]) in (list, deque) and any(isinstance(each, Tensor) for each in listed[0]):
        return SCORE
    return _pure(scout, site, function, listed, kwargs)


def _getattr(scout: Scout, site: int, function: Any, args: list[Any], _kwargs: dict[str, Any]) -> Any:
    if type(args[1]) is not str or (function is hasattr and type(args[0]) in UNKNOWNS):
        return OPAQUE
    try:
        value = attribute(scout, site, args[0], args[1])
    except AttributeError:
        if function is getattr and len(args) < 3:
            raise
        return False if function is hasattr else args[2]
    return True if function is hasattr else value


def _next(scout: Scout, site: int, _function: Any, args: list[Any], _kwargs: dict[str, Any]) -> Any:
    if type(args[0]) in UNKNOWNS:
        scout.unknown_exits += len(args) < 2
        return OPAQUE
    fields = getattr(args[0], "__dict__", {})
    # One that a dry iteration has started over, as for a new epoch, is in no state to be drawn from.
    if any(
        type(value) in UNKNOWNS or (scout.inner and (id(fields), name) in scout.journal.slots)
        for name, value in fields.items()
    ):
        scout.unknown_exits += len(args) < 2
        return special(scout, site, args[0], "__next__")
    source = scout.sources[id(args[0])] = items.source_of(args[0])
    if (item := source.draw(scout, site)) is not items.END:
        return item
    if len(args) < 2:
        raise StopIteration
    return args[1]


def _from_queue(scout: Scout, site: int, get: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if not args:
        source = scout.sources[id(get.__self__)] = items.source_of_queue(get.__self__)
        if (item := source.draw(scout, site)) is not items.END:
            return item
    return left_out(scout, site, [], {}, OPAQUE.rank)


def _divmod(scout: Scout, site: int, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if set(map(type, args)) == {int}:
        value, period = args
        scout.probes[site], scout.probes[site + 2] = (PERIOD, value, period), (STAGE, value, period)
    return _pure(scout, site, function, args, kwargs)


_BUILTINS: dict[str, Handler] = {
    "len": _length, "min": _extreme, "max": _extreme, "getattr": _getattr, "hasattr": _getattr, "next": _next,
    "isinstance": lambda _s, _site, _f, args, _k: OPAQUE if unknown.within(args, 1) else isinstance(*args),
    "super": lambda _s, _site, _f, args, _k: OPAQUE if unknown.within(args, 1) else super(*args),
    "divmod": _divmod, "sorted": containers.ordered, "enumerate": _combined, "zip": _combined,
    "reversed": _combined, "iter": _combined, "map": _library, "filter": _library,
}  # fmt: skip
