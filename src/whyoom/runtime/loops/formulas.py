"""Expressions that only calculate or look up. Python can work one out for any value that a counter will take."""

import ast
import functools
from collections.abc import Callable
from typing import Any

from whyoom.runtime.loops import source

_STEADY = {"int", "float", "str", "range", "len", "min", "max", "round"}
PURE = _STEADY | {
    "abs", "pow", "floor", "ceil", "exp", "log", "log2", "log10", "sqrt", "sin", "cos", "tanh", "interp", "clip",
    "searchsorted", "digitize", "bisect", "bisect_left", "bisect_right", "isin", "get", "keys", "count",
}  # fmt: skip
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Tuple, ast.List, ast.Dict, ast.Slice, ast.Compare, ast.Subscript)
_TEXT = (ast.JoinedStr, ast.FormattedValue)

Chain = tuple[str, ...]  # a variable, then attributes and keys


def chain(node: ast.AST) -> Chain | None:
    match node:
        case ast.Name(id=name):
            return (name,)
        case ast.Attribute(value=inner, attr=name) | ast.Subscript(value=inner, slice=ast.Constant(value=str(name))):
            return (start := chain(inner)) and (*start, name)
    return None


def spelled(node: ast.expr) -> tuple[str, tuple[Chain, ...]] | None:
    """As a function of its variables, unless it is no formula, or one that moves as steadily as they do."""
    chains: dict[Chain, ast.Name] = {}
    is_curved = False

    def abstract(part: Any) -> Any:
        nonlocal is_curved
        if isinstance(part, list):
            return list(map(abstract, part))
        if not isinstance(part, ast.expr) or isinstance(part, ast.Constant):
            return part
        if found := chain(part):
            return chains.setdefault(found, ast.Name(f"v{len(chains)}", ast.Load()))
        if isinstance(part, ast.Call) and source.last_name(part.func) in PURE and not part.keywords:
            is_curved |= source.last_name(part.func) not in _STEADY and bool(part.args)
            if isinstance(part.func, ast.Attribute) and isinstance(part.func.value, ast.Dict | ast.List | ast.Tuple):
                method = ast.Attribute(abstract(part.func.value), part.func.attr, ast.Load())
                return ast.Call(method, abstract(part.args), [])
            if part.args and isinstance(getattr(part.args[0], "value", None), str):
                raise ValueError
        elif not isinstance(part, (*_ARITHMETIC, *_TEXT, ast.Set)):
            raise ValueError
        is_curved |= isinstance(getattr(part, "op", None), ast.Pow | ast.BitAnd | ast.LShift | ast.RShift)
        is_curved |= isinstance(part, ast.Subscript) and _varies(part.slice)
        is_curved |= isinstance(part, ast.Compare) and type(part.ops[0]) in (ast.In, ast.NotIn) and _varies(part.left)
        return type(part)(**{name: abstract(value) for name, value in ast.iter_fields(part)})

    try:
        body = abstract(node)
    except ValueError:
        return None
    if not is_curved or not chains:
        return None
    return f"lambda {', '.join(each.id for each in chains.values())}: {ast.unparse(body)}", tuple(chains)


def _varies(node: ast.expr) -> bool:
    return any(isinstance(each, ast.Name) for each in ast.walk(node))


@functools.cache
def function(text: str) -> Callable[..., Any]:
    return eval(text, {})  # type: ignore[no-any-return]


def constants(apply: Callable[..., Any]) -> list[Any]:
    return [
        part for each in apply.__code__.co_consts for part in (each if type(each) in (tuple, frozenset) else [each])
    ]
