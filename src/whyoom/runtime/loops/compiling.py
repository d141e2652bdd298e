"""Compiles rewritten code: all of a user's file, and of a library's only the functions that matter."""

import ast
import contextlib
import functools
import hashlib
import marshal
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType

from whyoom.core.settings import cache_folder
from whyoom.runtime.loops import hooks, source, ways
from whyoom.runtime.loops.rewriting import Rewriter
from whyoom.runtime.process import session

_FUTURE_FLAGS = 0x1FE0000

plain_functions: set[tuple[str, str, int]] = set()  # which a compiler has been given


def whole(text: str | bytes, file: str) -> CodeType:
    try:
        return compile(rewritten(ast.parse(text, file), file), file, "exec", dont_inherit=True)
    except (SyntaxError, RecursionError):  # the script's mistake, or blocks that are now nested too deeply
        pass
    return compile(text, file, "exec", dont_inherit=True)


def rewritten(tree: ast.Module, file: str) -> ast.Module:
    Rewriter(file, True, ways.streaks(tree)).visit(tree)
    return tree


def units(file: str, lines: list[int] | None, flags: int) -> dict[tuple[str, int], CodeType]:
    """The rewritten code of a library's functions that hold these lines, or of all, by name and first line."""
    name = hashlib.sha256(f"{_version()} {file} {os.stat(file).st_mtime_ns} {lines}".encode()).hexdigest()
    path = Path(cache_folder() or session.settings.folder, "code", name)
    with contextlib.suppress(OSError):
        return marshal.loads(path.read_bytes())  # type: ignore[no-any-return]
    found = _compiled_units(file, lines, flags)
    with contextlib.suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        (partial := path.with_suffix(f".{os.getpid()}")).write_bytes(marshal.dumps(found))
        partial.replace(path)
    return found


@functools.cache
def _version() -> tuple[str, int]:
    return sys.version, max(each.stat().st_mtime_ns for each in Path(__file__).parent.glob("*.py"))


def _compiled_units(file: str, lines: list[int] | None, flags: int) -> dict[tuple[str, int], CodeType]:
    def is_wanted(unit: ast.FunctionDef) -> bool:
        first = min([unit.lineno, *(each.lineno for each in unit.decorator_list)])
        return lines is None or any(first <= line <= (unit.end_lineno or 0) for line in lines)

    def kept(body: list[ast.stmt]) -> Iterator[ast.stmt]:
        for node in body:
            if isinstance(node, ast.FunctionDef):
                yield from [node] if is_wanted(node) else ()
            elif isinstance(node, ast.ClassDef):
                node.body = list(kept(node.body))
                yield from [node] if node.body else ()
            else:
                yield from kept([each for each in ast.iter_child_nodes(node) if isinstance(each, ast.stmt)])

    tree = source.parsed(file, lines)
    tree.body = list(kept(tree.body))
    streaks = ways.streaks(tree)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            code = compile(Rewriter(file, False, streaks).visit(tree), file, "exec", flags & _FUTURE_FLAGS, True)
    except (SyntaxError, RecursionError):
        return {}
    return {(each.co_name, each.co_firstlineno): each for each in nested(code) if each.co_flags & 1}


def spliced(code: CodeType, new: dict[tuple[str, int], CodeType]) -> CodeType:
    """A module's code, with these functions in place of its own."""
    if replacement := counterpart(code, new):
        return replacement
    parts = tuple(spliced(each, new) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_consts=parts)


def counterpart(code: CodeType, others: dict[tuple[str, int], CodeType]) -> CodeType | None:
    found = others.get((code.co_name, code.co_firstlineno))
    is_alike = found and (found.co_freevars, found.co_varnames) == (code.co_freevars, code.co_varnames)
    return found if is_alike and not code.co_name.startswith("<") else None


def is_rewritten(code: CodeType) -> bool:
    return any(hooks.NAME in each.co_names for each in nested(code))


def make_plain(function: object) -> None:
    """Give a function the code that was written, for a compiler that is about to read its bytecode."""
    owner, modules = getattr(function, "__self__", function), sys.modules.get("torch.nn.modules.module")
    if modules and isinstance(owner, modules.Module):  # Dynamo may meet each `forward` as a frame of its own
        for kind in {type(each) for each in owner.modules()}:
            make_plain(getattr(kind, "forward", None))  # a scripted module's class has none
    function = getattr(function, "__func__", function)
    if type(function) is FunctionType:
        code = function.__code__
        plain_functions.add((code.co_filename, code.co_name, code.co_firstlineno))
        for plain in nested(_plain_module(code.co_filename)) if is_rewritten(code) else ():
            same = (plain.co_name, plain.co_firstlineno, plain.co_argcount)
            if same == (code.co_name, code.co_firstlineno, code.co_argcount) and plain.co_freevars == code.co_freevars:
                function.__code__ = plain


@functools.cache
def _plain_module(file: str) -> CodeType:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compile(source.text(file), file, "exec", dont_inherit=True)


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def is_in_loop(file: str, line: int) -> bool:
    loops = (node for node in ast.walk(source.tree(file)) if isinstance(node, ast.For | ast.While))
    return any(each.lineno <= line <= (each.end_lineno or 0) for each in loops)
