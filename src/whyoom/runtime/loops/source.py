"""The syntax of the job's code, as it was written."""

import ast
import functools
import linecache
import warnings
from collections.abc import Iterable, Iterator

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)

texts: dict[str, str] = {}  # of code that is in no file


def text(file: str) -> str:
    return texts.get(file) or "".join(linecache.getlines(file))


def parsed(file: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text(file))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


tree = functools.cache(parsed)  # to read, and not to change


def key(file: str, node: ast.stmt | ast.expr) -> str:
    """Names a site alike in every process, since functions are pickled to workers."""
    return f"{file}:{node.lineno}:{node.col_offset}-{node.end_col_offset}"


def where(key: str) -> str:
    return key.rpartition(":")[0]


def file_of(key: str) -> str:
    return key.rsplit(":", 2)[0]


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These and all below them, but not what nested functions and classes hold."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            yield from walk(ast.iter_child_nodes(node))


def last_name(node: ast.AST) -> str:
    """`size` for `size`, `self.size`, `state["size"]`, `size[0]` and `size()`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(value=str(name))):
            return name
        case ast.Call(func=inner) | ast.Subscript(value=inner):
            return last_name(inner)
    return ""


def assigned(nodes: Iterable[ast.AST]) -> list[ast.expr]:
    return [
        node
        for node in walk(nodes)
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
    ]


def line_that_fills(name: str, files: Iterable[str]) -> str | None:
    """The first that adds to a container of this name."""
    for file in files:
        for node in ast.walk(tree(file)):
            match node:
                case ast.Attribute(value=target, attr="append" | "appendleft" | "extend" | "add" | "insert") | (
                    ast.Subscript(value=target, ctx=ast.Store()) | ast.AugAssign(target=target)
                ) if last_name(target) == name:
                    return f"{file}:{node.lineno}"
    return None
