"""Finds in the text what goes into a container that a run has named, such as `agent.memory` or `history['loss']`."""

import ast
import re
from collections.abc import Iterable, Iterator

from whyoom.analysis.evidence import leftovers
from whyoom.analysis.replay.timeline import Place
from whyoom.fixing.job import Spelling, UnspellableError
from whyoom.fixing.scene import Scene
from whyoom.fixing.source import LOOPS, Source, is_written, last_name, lines_of, mentions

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


def only_joined(source: Source, name: str, item: ast.expr) -> list[ast.expr]:
    """The calls of `cat` along the rows, if nothing else reads the list to which `item` is appended."""
    joins: list[ast.expr] = []
    uses: list[ast.Name | ast.Attribute] = [*source.every(ast.Name), *source.every(ast.Attribute)]
    for use in (each for each in uses if last_name(each) == name and not is_written(each)):
        parent = source.parent(use)
        match parent, parent and source.parent(parent):
            case ast.Attribute(attr="clear"), _:
                pass
            case ast.Attribute(attr="append"), ast.Call(args=[given]) if given is item:
                pass
            case ast.Call() as call, _ if last_name(call) in ("cat", "concat") and _axis(call, use) in (None, 0):
                joins.append(call)
            case _:
                raise UnspellableError
    if not source.shows_every_use(item):
        raise UnspellableError
    return joins


def argmaxes(source: Source, scores: list[ast.expr]) -> dict[ast.Call, int]:
    """The calls that take their argmax, with its axis, if nothing else reads them or the variables that they go to."""
    calls, scores = {}, list(scores)
    for node in scores:
        parent = source.parent(node)
        pair = source.parent(parent) if isinstance(parent, ast.Tuple) else None
        if isinstance(parent, ast.Tuple) and isinstance(pair, ast.Assign) and isinstance(pair.targets[0], ast.Tuple):
            scores += reads(source, pair.targets[0].elts[parent.elts.index(node)])
        elif isinstance(parent, ast.Assign) and len(parent.targets) == 1:
            scores += reads(source, parent.targets[0])
        else:
            call = source.parent(parent) if isinstance(parent, ast.Attribute) else parent
            if not isinstance(call, ast.Call) or last_name(call) != "argmax" or (axis := _axis(call, node)) is None:
                raise UnspellableError
            calls[call] = axis
    return calls


def without(source: Source, argmaxes: Iterable[ast.Call]) -> Spelling:
    """Each gives way to its operand."""
    spelling: Spelling = []
    for call in argmaxes:
        is_a_method = len(call.args) + len(call.keywords) == 1
        spelling += source.with_method(call, "") if is_a_method else source.replace(call, source.code(call.args[0]))
    return spelling


def reads(source: Source, target: ast.expr) -> list[ast.expr]:
    """Of the variable that is set here, until a statement of the same block gives its name another meaning."""
    if not isinstance(target, ast.Name) or not source.shows_every_use(target):
        raise UnspellableError
    made, uses = source.statement_of(target), mentions(source.scope(target), target.id)
    later = [each for each in uses if each.lineno > (made.end_lineno or 0)]
    again = next((source.statement_of(each) for each in later if is_written(each)), None)
    in_a_loop = any(isinstance(each, LOOPS) for each in source.around(made))
    if (again and again not in source.block(made)) or (in_a_loop and uses[0].lineno < made.lineno):
        raise UnspellableError
    return [each for each in later if not is_written(each) and (not again or each.lineno <= (again.end_lineno or 0))]


def _axis(call: ast.Call, operand: ast.expr) -> int | None:
    """None if there is none, and no other argument may be given."""
    given = [each for each in (*call.args, *(one.value for one in call.keywords)) if each is not operand]
    if given[1:] or (given and not re.fullmatch(r"-?\d", ast.unparse(given[0]))):
        raise UnspellableError
    return int(ast.unparse(given[0])) if given else None
