"""What is live at the peak, as a tree by module and as one by line."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from whyoom.analysis.evidence.attribution import total
from whyoom.report import Tensors
from whyoom.report.charts import ModuleCost, Node

_DEEPEST = 12
_LONGEST_TEXT = 200
_COST_ROWS = 12

Path = tuple[str, ...]


def by_module(live: tuple[Tensors, ...], nodes: int) -> Node | None:
    """None if no tensor has a module."""
    if not any(tensors.module for tensors in live):
        return None
    return _tree(live, _module_path, ".", nodes)


def by_line(live: tuple[Tensors, ...], nodes: int) -> Node | None:
    return _tree(live, _line_path, ":", nodes) if live else None


def time_beside_memory(times: Mapping[str, float], live: tuple[Tensors, ...]) -> tuple[ModuleCost, ...]:
    """The members of a list count as one, at the greatest depth at which a few rows hold nearly all."""
    parts = [ModuleCost(name, share, 0) for name, share in times.items()]
    for each in live:
        owner = "(optimizer)" if each.role == "optimizer" else (each.parameter or "").rpartition(".")[0] or each.module
        parts.append(ModuleCost(owner or "(no module)", 0, each.bytes))
    whole = total(live) or 1
    for depth in range(_DEEPEST, 0, -1):
        groups = defaultdict(list)
        for part in parts:
            path = re.sub(r"(?<=\.)\d+(?=\.)", "*", part.name.removeprefix("module."))
            groups[".".join(path.split(".")[:depth])].append(part)
        rows = [_summed(name, group) for name, group in groups.items()]
        rows.sort(key=lambda row: -max(row.time, row.bytes / whole))
        rest = _summed("(the rest)", rows[_COST_ROWS:])
        if max(rest.time, rest.bytes / whole) < 0.15:
            break
    return (*sorted(rows[:_COST_ROWS], key=lambda row: -row.time), *([rest] if rows[_COST_ROWS:] else []))


def _summed(name: str, parts: list[ModuleCost]) -> ModuleCost:
    return ModuleCost(_short(name) or "", sum(each.time for each in parts), sum(each.bytes for each in parts))


def _module_path(tensors: Tensors) -> Path:
    return tuple(tensors.module.split(".", _DEEPEST)) if tensors.module else ("(no module)",)


def _line_path(tensors: Tensors) -> Path:
    place = tensors.where or tensors.library
    file, _, line = (place or "").rpartition(":")
    return (file, line) if file and line.isdecimal() else (place or "(no line)",)


def _tree(live: tuple[Tensors, ...], path_of: Callable[[Tensors], Path], joint: str, nodes: int) -> Node:
    """`live` has the largest first. Parts smaller than the first `nodes` of them are summed."""
    least = min(live[nodes].bytes + 1, total(live) // nodes) if len(live) > nodes else 0

    def grow(name: str, members: list[tuple[Path, Tensors]], depth: int) -> Node:
        branches: dict[str, list[tuple[Path, Tensors]]] = defaultdict(list)
        leaves: dict[object, list[Tensors]] = defaultdict(list)
        for path, each in members:
            if len(path) > depth:
                branches[path[depth]].append((path, each))
            else:
                leaves[_maker(each), each.role, each.shape, each.dtype, each.where].append(each)
        if depth and len(branches) == 1 and not leaves:  # a chain reads better as one name
            ((part, below),) = branches.items()
            return grow(name + joint + part, below, depth + 1)
        children, small = [], []
        for part, below in branches.items():
            if total(each for _, each in below) < least:
                small += [each for _, each in below]
            else:
                children.append(grow(name + joint + part if depth and part.isdecimal() else part, below, depth + 1))
        for alike in leaves.values():
            if total(alike) < least:
                small += alike
            else:
                children.append(_node(_maker(alike[0]), alike))
        children.sort(key=lambda node: -node.bytes)
        children += [_node("(smaller ones)", small)] if small else []
        return replace(_node(name, [each for _, each in members]), children=tuple(children))

    return grow("All tensors", [(path_of(each), each) for each in live], 0)


def _maker(tensors: Tensors) -> str:
    operator = (tensors.op or "").removeprefix("aten::").removeprefix("aten.").removesuffix(".default")
    layer = tensors.module
    if layer and tensors.module_type not in (None, layer):
        layer += f" ({tensors.module_type})"
    return tensors.parameter or " in ".join(filter(None, (operator, layer or tensors.function))) or tensors.role


def _node(name: str, alike: list[Tensors]) -> Node:
    """It has a shape or a line only where all of its tensors agree."""
    held: Counter[str] = Counter()
    for each in alike:
        held[each.role] += each.bytes
    first = alike[0]
    one_shape = first.shape is not None and all((e.shape, e.dtype) == (first.shape, first.dtype) for e in alike)
    one_line = all((e.where or e.library) == (first.where or first.library) for e in alike)
    return Node(
        name=_short(name) or "",
        bytes=total(alike),
        count=sum(each.count for each in alike),
        role=next((role for role, size in held.items() if 2 * size > held.total()), "mixed"),
        shape=_short(f"{list(first.shape or ())} {first.dtype}") if one_shape else None,
        where=_short(first.where or first.library) if one_line else None,
        source=_short(first.source) if one_line else None,
    )


def _short(text: str | None) -> str | None:
    text = text and text.strip()
    return text if text is None or len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 3] + "..."
