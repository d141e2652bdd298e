"""The syntax of the job's code, as it was written."""

import ast
import functools
import linecache
import re
import warnings
from collections.abc import Iterable, Iterator

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_LONG_STRING = re.compile(r"\"\"\".*?\"\"\"|'''.*?'''", re.DOTALL)
_STATEMENT, _METHOD = re.compile(r"(?!else|elif|except|finally)[\w@]"), re.compile(r"    (@|def |async def )")

texts: dict[str, str] = {}  # of code that is in no file


def text(file: str) -> str:
    return texts.get(file) or "".join(linecache.getlines(file))


def parsed(file: str, lines: list[int] | None = None) -> ast.Module:
    """With `lines`, only what it takes to compile the functions that hold them, since parsing is slow."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text(file) if lines is None else _excerpt(text(file), lines))
    except (SyntaxError, ValueError):
        return ast.Module([], []) if lines is None else parsed(file)


def _excerpt(whole: str, lines: list[int]) -> str:
    """All other statements of the module, and other methods, become empty lines."""
    masked = _LONG_STRING.sub(lambda found: "''" + "\n " * found[0].count("\n"), whole).split("\n")
    starts, header, in_class = [(0, 0)], 0, False  # of each part, with that of its class
    for at, line in enumerate(masked):
        is_outer = bool(_STATEMENT.match(line))
        if is_outer or (in_class and _METHOD.match(line)):
            if not masked[starts[-1][0]].lstrip().startswith("@") or not _is_decorating(masked, starts[-1][0], at):
                starts.append((at, at if is_outer else header))
            if is_outer:
                header, in_class = starts[-1][0], line.startswith("class ")
    rows, ends = whole.split("\n"), [start for start, _ in starts[1:]] + [len(masked)]
    parts = [each for each, end in zip(starts, ends, strict=True) if any(each[0] < line <= end for line in lines)]
    kept = {start for each in parts for start in each}
    return "\n".join(
        row if start in kept else "" for (start, _), end in zip(starts, ends, strict=True) for row in rows[start:end]
    )


def _is_decorating(lines: list[str], start: int, end: int) -> bool:
    return not any(each.lstrip().startswith(("def ", "async def ", "class ")) for each in lines[start:end])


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
