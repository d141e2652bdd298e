"""What the two outcomes of a condition lead to, as far as its own statement shows."""

import ast
import enum
import functools
import re
from typing import NamedTuple

from whyoom.runtime.loops import source

_TALK = re.compile(r"print|.*log.*|info|debug|warn.*|write|format|add_scalars?|set_.*(postfix|description).*|item|str")
_NEVER_SO = re.compile(r"is_?(nan|inf|finite)")


class Way(enum.Enum):
    FAILS = enum.auto()  # raises, or ends the process
    LEAVES = enum.auto()  # its loop
    SIGNALS = enum.auto()  # sets a flag or returns, so that another may leave
    IDLES = enum.auto()
    WORKS = enum.auto()
    UNKNOWN = enum.auto()  # the outcome is kept, or returned


class Ways(NamedTuple):
    ways: tuple[Way, Way]  # if false, and if true
    calls: tuple[bool, bool] = (False, False)  # whether each calls more than a logger
    assigns: frozenset[str] = frozenset()
    is_order: bool = False  # the condition is `<`, `<=`, `>` or `>=`
    is_check: bool = False  # for NaN, which no stand-in is


@functools.cache
def of(key: str) -> Ways:
    """A key without columns stands for whatever the line tests."""
    file, line, columns = key.rsplit(":", 2)
    found = [
        each
        for each in _conditions(file)
        if (source.key(file, each[0]) == key if columns else each[0].lineno <= int(line) <= (each[0].end_lineno or 0))
    ]
    if not found or len({(id(statement), is_plain) for _, statement, is_plain, _ in found}) > 1:
        return Ways((Way.UNKNOWN, Way.UNKNOWN), is_order=bool(columns))
    _, statement, is_plain, in_loop = found[0]
    ways, calls, assigns = _of_statement(statement, in_loop)
    atoms = [each[0] for each in found]
    return Ways(
        ways if is_plain else (ways[1], ways[0]),
        calls if is_plain else (calls[1], calls[0]),
        assigns,
        any(is_order(each) for each in atoms),
        any(_NEVER_SO.search(ast.unparse(each)) for each in atoms),
    )


@functools.cache
def is_returned(key: str) -> bool:
    """Whether this comparison is its function's whole result."""
    file = source.file_of(key)
    nodes = ast.walk(source.tree(file))
    results = (
        x.body if isinstance(x, ast.Lambda) else x.value for x in nodes if isinstance(x, ast.Lambda | ast.Return)
    )
    return any(each and source.key(file, each) == key for each in results)


def is_order(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE)


def streaks(tree: ast.AST) -> set[str]:
    """Counters that one branch sets to zero and the other counts up, as patience is kept."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and node.orelse:
            for one, other in ((node.body, node.orelse), (node.orelse, node.body)):
                counted = {source.last_name(each.target) for each in other if isinstance(each, ast.AugAssign)}
                zeroed = {
                    source.last_name(each.targets[0])
                    for each in one
                    if isinstance(each, ast.Assign) and getattr(each.value, "value", None) == 0
                }
                found |= (counted & zeroed) - set(map(source.last_name, ast.walk(node.test)))
    return found


@functools.cache
def _conditions(file: str) -> list[tuple[ast.expr, ast.AST, bool, bool]]:
    """Each part of each test, with its statement, whether no `not` turns it round, and whether a loop holds it."""
    found = []

    def add(test: ast.expr, statement: ast.AST, is_plain: bool, in_loop: bool) -> None:
        if isinstance(test, ast.BoolOp):
            for each in test.values:
                add(each, statement, is_plain, in_loop)
        elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            add(test.operand, statement, not is_plain, in_loop)
        else:
            found.append((test, statement, is_plain, in_loop))

    pending: list[tuple[ast.AST, bool]] = [(source.tree(file), False)]
    while pending:
        node, in_loop = pending.pop()
        if isinstance(node, ast.If | ast.While | ast.Assert):
            add(node.test, node, True, in_loop)
        elif isinstance(node, ast.Assign) and isinstance(choice := node.value, ast.IfExp):
            add(choice.test, node, True, in_loop)
        in_loop = isinstance(node, ast.For | ast.While) or (in_loop and not isinstance(node, ast.FunctionDef))
        pending += ((each, in_loop) for each in ast.iter_child_nodes(node))
    return found


def _of_statement(node: ast.AST, in_loop: bool) -> tuple[tuple[Way, Way], tuple[bool, bool], frozenset[str]]:
    assigns = frozenset(map(source.last_name, source.assigned([node])))
    if isinstance(node, ast.If):
        ways = _of_branch(node.orelse, in_loop), _of_branch(node.body, in_loop)
        return ways, (_calls(node.orelse), _calls(node.body)), assigns
    if isinstance(node, ast.Assign):
        return (Way.WORKS, Way.WORKS), (False, False), assigns
    return (Way.LEAVES if isinstance(node, ast.While) else Way.FAILS, Way.IDLES), (False, False), frozenset()


def _of_branch(body: list[ast.stmt], in_loop: bool) -> Way:
    match body[-1:]:
        case [ast.Raise()]:
            return Way.FAILS
        case [ast.Expr(value=call)] if source.last_name(call) in ("exit", "_exit", "quit"):
            return Way.FAILS
        case [ast.Break()] | [ast.Return()] if in_loop:
            return Way.LEAVES
        case [ast.Continue()]:
            return Way.IDLES
    if any(isinstance(each, ast.Return | ast.Assign) and getattr(each.value, "value", 0) is True for each in body):
        return Way.SIGNALS
    return Way.WORKS if _calls(body) or source.assigned(body) else Way.IDLES


def _calls(body: list[ast.stmt]) -> bool:
    statements = [each for each in body if not _TALK.fullmatch(source.last_name(getattr(each, "value", each)))]
    return any(isinstance(node, ast.Call) for node in source.walk(statements))
