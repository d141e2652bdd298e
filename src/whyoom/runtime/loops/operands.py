"""Finds the values of a formula's variables, and whether it is safe to work it out for others."""

import dis
import functools
from collections.abc import Mapping, Sequence
from types import BuiltinFunctionType, ModuleType
from typing import Any

from whyoom.runtime.loops import formulas, lanes, sizes
from whyoom.runtime.loops.turning import TABLES
from whyoom.runtime.process.frames import module_of

_STORES = {"STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "STORE_DEREF"}
_SETTINGS = 64  # items of a configuration's own kind of list or dict

_no_formula: set[str] = set()
_checked: dict[str, list[type]] = {}  # the types of a formula's variables


def note_formula(site: tuple[str, str, tuple[formulas.Chain, ...]], result: Any, roots: tuple[Any, ...]) -> None:
    """What the hook does, while a loop is watched."""
    key, text, chains = site
    if key in _no_formula:
        return
    is_setting = not sizes.is_dense(result)  # so that asking for its parts again takes no memory
    try:
        args = [_resolved(root, chain, is_setting) for root, chain in zip(roots, chains, strict=True)]
    except Exception:  # whatever the job's own objects raise
        return _no_formula.add(key)
    kinds = list(map(type, args))
    if _checked.get(key) != kinds:
        has_arrays = any(sizes.is_dense(each) and each.ndim > 1 for each in args) or (not is_setting and result.ndim)
        if not (any(map(_is_number, args)) and (kinds[0] in TABLES or not has_arrays) and all(map(_is_pure, args))):
            return _no_formula.add(key)
        _checked[key] = kinds
    args = [lanes.number(each) if module_of(each) != "builtins" and _is_number(each) else each for each in args]
    return lanes.record_formula(key, formulas.function(text), args, result)


def _is_number(thing: Any) -> bool:
    return not (sizes.is_dense(thing) and thing.ndim) and lanes.number(thing) is not None


def _resolved(thing: Any, chain: formulas.Chain, may_ask: bool) -> Any:
    """If it `may_ask`, it runs what only reads: a trainer's count of epochs, or a configuration's look-up."""
    for name in chain[1:]:
        if isinstance(thing, dict) and dict.__contains__(thing, name):
            thing = dict.get(thing, name)
        elif name in formulas.PURE and type(table := _as_table(thing) if may_ask else thing) in TABLES:
            thing = getattr(table, name)
        else:
            found = getattr(thing, "__dict__", {}).get(name, getattr(type(thing), name, ...))
            if may_ask and (found is ... or (type(found) is property and _only_reads(found.fget))):
                found = thing[name] if isinstance(thing, Mapping) else getattr(thing, name)
            thing = found
    return _as_table(thing) if may_ask else thing


def _as_table(thing: Any) -> Any:
    """Only a configuration has both items and attributes of its own making. Other containers may load data."""
    kind = type(thing)
    if issubclass(kind, Mapping | Sequence) and hasattr(kind, "__getattr__") and len(thing) <= _SETTINGS:
        return dict(thing) if issubclass(kind, Mapping) else list(thing)
    return thing


@functools.cache
def _only_reads(getter: Any) -> bool:
    return hasattr(getter, "__code__") and _STORES.isdisjoint(each.opname for each in dis.get_instructions(getter))


def _is_pure(thing: Any) -> bool:
    """And safe to hold on to, which a tensor on the card is not."""
    if isinstance(thing, BuiltinFunctionType):
        owner = thing.__self__
        return isinstance(owner, ModuleType) or (type(owner) in TABLES and _is_pure(owner))
    if type(thing) in TABLES:
        first = next(iter(thing.values() if isinstance(thing, dict) else thing), None)
        return first is not None and not sizes.is_on_device(first) and not callable(first)
    if sizes.is_dense(thing):
        return bool(getattr(thing, "is_cpu", True))
    is_plain = type(thing) in sizes.PLAIN or (type(thing) is type and thing in (int, float, str, range))
    return is_plain or module_of(thing) == "numpy"
