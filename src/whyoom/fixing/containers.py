"""Finds in the text what goes into a container that a run has named, such as `agent.memory` or `history['loss']`."""

import ast
import re
from collections.abc import Iterator

from whyoom.analysis.evidence import leftovers
from whyoom.analysis.replay.timeline import Place
from whyoom.fixing.scene import Scene
from whyoom.fixing.source import Source, last_name, lines_of

_STORES = ("append", "appendleft", "add", "insert", "put", "push", "extend")
_JOINS = ("cat", "concat", "vstack", "hstack")
_COUNTERS = ("i", "step", "epoch", "it", "iteration", "index")
_NO_TENSORS = ("item", "float", "int", "len", "tolist", "numpy")


def name_of(holder: str) -> str:
    return re.sub(r"\[.*?\]", "", holder).rpartition(".")[2]


def held(scene: Scene) -> dict[str, set[Place]]:
    """By a container's name, where its own items were made, as against the graphs behind them."""
    found: dict[str, set[Place]] = {}
    for holder, requests in leftovers.variables(scene.run):
        if holder.items > 1:
            found.setdefault(name_of(holder.name), set()).update(request.place for request in requests)
    return found


def places_held(scene: Scene) -> set[Place]:
    return {place for places in held(scene).values() for place in places}


def lines_that_join(scene: Scene, name: str) -> set[tuple[str, int]]:
    """Its items into one tensor, which is then where they are."""
    calls = [each for each in scene.calls(*_JOINS, "stack") if name in map(last_name, ast.walk(each[1]))]
    return {(source.path, line) for source, call in calls for line in lines_of(call)}


def stored(scene: Scene, holder: str) -> list[tuple[Source, ast.expr]]:
    """The tensors, as far as the text tells. Anything else among them fails the run, which is then not offered."""
    name = name_of(holder)
    return [(source, part) for source in scene.sources for value in _stored_in(source, name) for part in parts(value)]


def _stored_in(source: Source, name: str) -> Iterator[ast.expr]:
    def is_holder(node: ast.AST) -> bool:
        return last_name(node) == name or (isinstance(node, ast.Subscript) and is_holder(node.value))

    for call in source.calls(*_STORES):
        if isinstance(call.func, ast.Attribute) and is_holder(call.func.value) and call.args:
            yield call.args[-1]
    for added in source.every(ast.AugAssign):
        if is_holder(added.target):
            yield added.value
    for assigned in source.every(ast.Assign):
        target, value = assigned.targets[0], assigned.value
        if is_holder(target) and isinstance(value, ast.BinOp) and any(map(is_holder, ast.walk(value))):
            yield value.right if is_holder(value.left) else value  # a sum, or a running mean
        elif is_holder(target) and isinstance(value, ast.Call) and last_name(value) in _JOINS and value.args:
            yield from (each for each in getattr(value.args[0], "elts", ()) if not is_holder(each))
        elif is_holder(target) and (isinstance(target, ast.Subscript) or isinstance(value, ast.ListComp)):
            yield value


def parts(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.ListComp):
        yield from parts(node.elt)
    elif isinstance(node, ast.DictComp):
        yield from parts(node.value)
    elif isinstance(node, ast.Tuple | ast.List | ast.Dict):
        for part in node.values if isinstance(node, ast.Dict) else node.elts:
            if not isinstance(part, ast.Name) or part.id not in _COUNTERS:
                yield from parts(part)
    elif not isinstance(node, ast.Constant) and last_name(node) not in _NO_TENSORS:
        yield node
