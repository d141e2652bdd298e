"""Rewrites code so that it reports to `hooks`. It does what it did, on the same lines, and holds nothing for longer.

    for x in items:                 for x in over(KEY, EXITS, items):
        if step % every == 0:           if watch(KEY, eq, USES, watch(KEY, mod, (), step, every), 0):
            n = sizes[step // 9]            n = formula(SITE, sizes[watch(KEY, floordiv, (), step, 9)], sizes, step)

In the user's own code, assignments also go through `flow`, which follows guesses.
"""

import ast
import copy
import re
from collections.abc import Sequence
from typing import Any

from whyoom.runtime.loops import draws, formulas, guesses, hooks, source, ways

_FOR_COMPILERS = re.compile(r"jit|compile|script|kernel|vectorize|stencil|autotune")
_OPERATORS = {
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne",
    ast.Mod: "mod", ast.FloorDiv: "floordiv",
}  # fmt: skip
_PAIRS = {"min": "lt", "max": "lt", "divmod": "mod"}
_CLOCKS = {"time", "time_ns", "monotonic", "perf_counter", "process_time", "default_timer", "now", "utcnow"}
_SUMMARIES = {"sum", "mean", "fmean", "average"}
_FACTORIES = {"empty", "zeros", "ones", "full", "rand", "randn", "arange"}
_SIZES = {"len", "shape", "size", "numel", "ndim"}
_PLAIN_CALLS = {"item", "tolist", "int", "float", "round", "sum", "min", "max", "abs", "len"}


def is_for_compiler(function: ast.FunctionDef) -> bool:
    return any(_FOR_COMPILERS.search(ast.unparse(each)) for each in function.decorator_list)


class Rewriter(ast.NodeTransformer):
    def __init__(self, file: str, is_users: bool, streaks: set[str]) -> None:
        self._file, self._is_users, self._streaks = file, is_users, streaks
        self._scope, self._locals = "", set[str]()
        self._loops, self._in_formula, self._may_miss = 0, False, False
        self._searched = set[str]()  # the variables of the loops around that only search

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if not is_for_compiler(node):
            inner = copy.copy(self)
            names = {each.id for each in source.assigned(node.body) if isinstance(each, ast.Name)}
            shared = (each.names for each in source.walk(node.body) if isinstance(each, ast.Global | ast.Nonlocal))
            inner._locals = (names - set().union(*shared)) | {a.arg for a in (*node.args.args, *node.args.kwonlyargs)}
            inner._scope, inner._loops = f"{node.name}{node.lineno}.", 0
            node.body = [inner.visit(each) for each in node.body]
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.body = [
            self.visit(each) if isinstance(each, ast.FunctionDef | ast.ClassDef) else each for each in node.body
        ]
        return node

    def visit_AsyncFunctionDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_JoinedStr = visit_MatchValue = visit_TypeAlias = visit_AsyncFunctionDef

    def visit_For(self, node: ast.For | ast.While) -> ast.AST:
        inside, key = list(source.walk(node.body)), source.key(self._file, node)
        has_exits = any(isinstance(each, ast.Break | ast.Return) for each in inside)
        has_exits |= isinstance(node, ast.While) and not isinstance(node.test, ast.Constant)
        self._loops += 1
        self._search(node, node.body, [node.target] if isinstance(node, ast.For) else [])
        self._loops -= 1
        # Whoever draws from it moves it. In a longer body, `yield from` is more likely an engine's way to pause.
        yields = ast.Yield | ast.YieldFrom if sum(isinstance(each, ast.stmt) for each in inside) <= 4 else ast.Yield
        if any(isinstance(each, yields) for each in inside):
            return node
        if isinstance(node, ast.For):
            node.iter = _call("over", node.iter, key, has_exits, node.iter)
            return node
        around = _call("repeating", node.test, key, has_exits, isinstance(node.test, ast.Constant))
        node.test = ast.copy_location(ast.BoolOp(ast.And(), [_call("turn", node.test, key), node.test]), node.test)
        return ast.copy_location(ast.With([ast.withitem(around)], [node]), node)

    visit_While = visit_For

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> ast.AST:
        return self._search(node, [node.elt], [each.target for each in node.generators])

    visit_GeneratorExp = visit_ListComp

    def visit_If(self, node: ast.If) -> ast.AST:
        names = tuple(map(source.last_name, _variables(node.test)))
        self.generic_visit(node)
        if self._is_users and self._loops and isinstance(node.body[-1], ast.Break | ast.Return):
            key = source.key(self._file, node.test)
            sides = (_at_start(ast.Constant(each), node.test) for each in (True, False))
            truth = ast.copy_location(ast.IfExp(node.test, *sides), node.test)  # taken in the job's own frame
            node.test = _call("leaves", node.test, key, names, _ours("now.decided", node.test), truth)
        return node

    def visit_Try(self, node: ast.Try) -> ast.AST:
        outer = self._may_miss
        self._may_miss = any(each.type and "KeyError" in ast.unparse(each.type) for each in node.handlers)
        self.generic_visit(node)
        self._may_miss = outer
        return node

    def visit_Match(self, node: ast.Match) -> ast.AST:
        self.generic_visit(node)
        for each in (part for case in node.cases for part in ast.walk(case.pattern)):
            if isinstance(each, ast.MatchValue) and type(getattr(each.value, "value", None)) is int:
                arguments = source.key(self._file, each.value), _ours("operator.eq", each), node.subject, each.value
                first = ast.Subscript(
                    _call("pair", node.subject, *arguments), _at_start(ast.Constant(0), each), ast.Load()
                )
                node.subject = ast.copy_location(first, node.subject)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        names, operands = [_OPERATORS.get(type(each)) for each in node.ops], [node.left, *node.comparators]
        if not all(names) or any(type(getattr(each, "value", 0)) in (str, bytes) for each in operands):
            return self._formula(node)
        key, applies = source.key(self._file, node), [_ours(f"operator.{name}", node) for name in names]
        if len(names) > 1:
            lefts = [self.visit(node.left), *(_call("linked", node) for _ in names[1:])]
            steps = zip(["link"] * (len(names) - 1) + ["watch"], applies, lefts, node.comparators, strict=True)
            calls: list[ast.expr] = [
                _call(hook, node, key + "+" * at, apply, (), left, self.visit(right))
                for at, (hook, apply, left, right) in enumerate(steps)
            ]
            return ast.copy_location(ast.BoolOp(ast.And(), calls), node)
        last_names = [source.last_name(each) for each in _variables(node)]
        uses = [hooks.STREAK] if self._streaks.intersection(last_names) else []
        if self._is_users and ways.is_order(node):
            uses += [*self._uses(node), *last_names, key + "0", key + "1"]
            operands = [
                self._flow([key + str(at)], each) if _has_calls(each) else self.visit(each)
                for at, each in enumerate(operands)
            ]
        else:
            operands = list(map(self.visit, operands))
        uses += [hooks.MIRRORED] * (getattr(node.left, "id", None) in self._searched)
        return _call("watch", node, key, applies[0], tuple(uses), *operands)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        name = _OPERATORS.get(type(node.op))
        if not name or isinstance(getattr(node.left, "value", None), str):
            return self._formula(node)
        apply = _ours(f"operator.{name}", node)
        return _call("watch", node, source.key(self._file, node), apply, (), *map(self.visit, (node.left, node.right)))

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        has_key = formulas.spelled(ast.Compare(node.slice, [ast.In()], [node.value])) if self._may_miss else None
        whole = self._formula(node) if isinstance(node.ctx, ast.Load) else self.generic_visit(node)
        if has_key:  # told beforehand, since a look-up that raises tells nothing
            node.value = _noted(source.key(self._file, node) + "+", has_key, node.value)
        parts = getattr(node.slice, "elts", [node.slice])
        marks = [each.value for each in parts if isinstance(each, ast.Constant)]
        for at, each in enumerate(parts):
            if isinstance(each, ast.Slice) and each.lower and not each.upper:
                dimension = None if None in marks else at - len(parts) if ... in marks and at else at
                node.value = _call("sliced", node.value, node.value, dimension)
                each.lower = _call("tail", each.lower, each.lower)
        return whole

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name, key = source.last_name(node.func), source.key(self._file, node)
        has_stars = any(isinstance(each, ast.Starred) for each in node.args)
        is_simple = not node.keywords and not has_stars
        if name in ("append", "extend") and is_simple and len(node.args) == 1 and self._is_users:
            node.args = [self._flow([self._variable(getattr(node.func, "value", node.func))], node.args[0])]
            node.func = self.visit(node.func)
            return node
        if self._is_users and self._loops and name in _FACTORIES and node.args[:1] and not has_stars:
            uses = tuple(each for argument in node.args for each in self._uses(argument))
            node.args[0] = _call("sized", node.args[0], key, uses, node.args[0]) if uses else node.args[0]
        if self._is_users and name in _SUMMARIES and node.args:
            self._follow_comprehension(node.args[0])
        if name in draws.METHODS and isinstance(node.func, ast.Name | ast.Attribute):
            self.generic_visit(node)
            found = _call("draw", node, key, node.func, *node.args)
            found.keywords = node.keywords
            return found
        whole = self._formula(node)
        if name in _PAIRS and isinstance(node.func, ast.Name) and is_simple and len(node.args) == 2:
            both = _call("pair", node, key + "+", _ours(f"operator.{_PAIRS[name]}", node), *node.args)
            node.args = [ast.copy_location(ast.Starred(both, ast.Load()), node)]
        return whole

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign | ast.AugAssign) -> ast.AST:
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        if node.value is None:
            return node
        if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Mod) and formulas.chain(target):
            before = copy.copy(target)
            before.ctx = ast.Load()  # type: ignore[attr-defined]
            arguments = source.key(self._file, node), _ours("operator.imod", node), (), before, self.visit(node.value)
            return ast.copy_location(ast.Assign([target], _call("watch", node.value, *arguments)), node)
        if self._is_users and not isinstance(node.value, ast.Lambda):
            targets = [self._variable(each) for each in getattr(target, "elts", [target])]
            node.value = self._flow(targets, node.value, targets if isinstance(node, ast.AugAssign) else [])
        else:
            node.value = self.visit(node.value)
        for each in getattr(node, "targets", [target]):
            self.generic_visit(each)
        return node

    visit_AnnAssign = visit_AugAssign = visit_Assign

    def visit_Return(self, node: ast.Return) -> ast.AST:
        if node.value is not None:
            node.value = self._flow([], node.value) if self._is_users else self.visit(node.value)
        return node

    def _search(self, node: ast.AST, body: Sequence[ast.AST], targets: list[ast.expr]) -> ast.AST:
        """A loop that calls nothing goes through milestones, so its variable is the limit of a comparison."""
        outer, names = self._searched, {getattr(x, "id", "") for each in targets for x in ast.walk(each)}
        self._searched = outer if any(map(_has_calls, body)) else outer | names
        self.generic_visit(node)
        self._searched = outer
        return node

    def _follow_comprehension(self, node: ast.expr) -> None:
        """Its results are only summed up, so none that a leap skips is missed."""
        if isinstance(node, ast.GeneratorExp | ast.ListComp) and _has_calls(node.elt) and len(node.generators) == 1:
            items = node.generators[0].iter
            node.generators[0].iter = _call("over", items, source.key(self._file, node), False, items)

    def _flow(self, targets: list[str], value: ast.expr, also: list[str] | None = None) -> ast.expr:
        calls = [source.last_name(each) for each in ast.walk(value) if isinstance(each, ast.Call)]
        is_plain = (not calls or calls[0] in _PLAIN_CALLS) and not isinstance(value, ast.Yield | ast.YieldFrom)
        site = tuple(targets), (*self._uses(value), *(also or ())), is_plain
        return _call("flow", value, site, _ours("now.reads", value), self.visit(value))

    def _formula(self, node: ast.expr) -> ast.AST:
        is_inner = self._in_formula and not isinstance(node, ast.Subscript)
        found = None if is_inner else formulas.spelled(node)
        outer, self._in_formula = self._in_formula, self._in_formula or found is not None
        self.generic_visit(node)
        self._in_formula = outer
        return node if found is None else _noted(source.key(self._file, node), found, node)

    def _uses(self, node: ast.expr) -> list[str]:
        is_timed = any(isinstance(each, ast.Call) and source.last_name(each) in _CLOCKS for each in ast.walk(node))
        return [*map(self._variable, _variables(node)), *[guesses.THE_CLOCK] * is_timed]

    def _variable(self, node: ast.AST) -> str:
        while isinstance(node, ast.Subscript) and not isinstance(getattr(node.slice, "value", None), str):
            node = node.value
        if isinstance(node, ast.Name):
            return f"{self._scope if node.id in self._locals else ''}{node.id}@{self._file}"
        return "." + source.last_name(node)


def _variables(node: ast.AST) -> list[ast.AST]:
    """Those whose values it reads, and not only their sizes."""
    if isinstance(node, ast.Call | ast.Attribute | ast.Subscript) and source.last_name(node) in _SIZES:
        return []
    if isinstance(node, ast.Call):
        parts = [*node.args, *node.keywords, *([node.func.value] if isinstance(node.func, ast.Attribute) else [])]
        return [each for part in parts for each in _variables(part)]
    if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
        return [node]
    return [each for part in ast.iter_child_nodes(node) for each in _variables(part)]


def _noted(key: str, formula: tuple[str, tuple[formulas.Chain, ...]], node: ast.expr) -> ast.expr:
    roots = [ast.copy_location(ast.Name(chain[0], ast.Load()), node) for chain in formula[1]]
    return _call("formula", node, (key, *formula), node, *roots)


def _has_calls(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Call) for each in ast.walk(node))


def _ours(path: str, place: ast.AST) -> ast.expr:
    found: ast.expr = _at_start(ast.Name(hooks.NAME, ast.Load()), place)
    for name in path.split("."):
        found = _at_start(ast.Attribute(found, name, ast.Load()), place)
    return found


def _at_start(node: Any, place: Any) -> Any:
    """A call is placed by the end of its name."""
    node.lineno = node.end_lineno = place.lineno
    node.col_offset = node.end_col_offset = place.col_offset
    return node


def _call(name: str, place: ast.AST, *arguments: Any) -> ast.Call:
    nodes = [each if isinstance(each, ast.expr) else _at_start(ast.Constant(each), place) for each in arguments]
    return ast.copy_location(ast.Call(_ours(name, place), nodes, []), place)
