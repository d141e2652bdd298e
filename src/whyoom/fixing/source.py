"""One of the user's Python files. Edits go by the positions of its syntax tree, so all else stays as it is."""

import ast
import re
import warnings
from collections.abc import Iterator
from itertools import accumulate
from typing import TypeVar

from whyoom.fixing import notebooks
from whyoom.fixing.job import Edit, Spelling, UnspellableError

_Node = TypeVar("_Node", bound=ast.AST)
_Placed = ast.expr | ast.stmt | ast.keyword
SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.While)
_ATOMS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)
_BOM = "\ufeff"


class Source:
    def __init__(self, path: str, text: str) -> None:
        """Raises SyntaxError or ValueError if it is not Python."""
        self.path, self.text = path, text
        self.is_a_cell = notebooks.split(path)[1] is not None
        body = text.removeprefix(_BOM)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.tree = ast.parse(notebooks.as_python(body) if self.is_a_cell else body)
        self.lines: list[str] = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", body)
        self._starts = list(accumulate(map(len, self.lines), initial=len(text) - len(body)))
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._nodes = list(ast.walk(self.tree))
        self._parents = {child: node for node in self._nodes for child in ast.iter_child_nodes(node)}

    def every(self, kind: type[_Node]) -> list[_Node]:
        return [node for node in self._nodes if isinstance(node, kind)]

    def parent(self, node: ast.AST) -> ast.AST | None:
        return self._parents.get(node)

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """What it lies in, from the inside out, as far as its function."""
        while (parent := self._parents.get(node)) is not None:
            yield (node := parent)
            if isinstance(node, SCOPES):
                return

    def scope(self, node: ast.AST) -> ast.AST:
        return [node, *self.around(node)][-1]

    def shows_every_use(self, node: ast.AST) -> bool:
        """Of a variable in this place. Another cell may read a notebook's."""
        return not self.is_a_cell or self.scope(node) is not self.tree

    def block(self, statement: ast.stmt) -> list[ast.stmt]:
        lists = (each for _, each in ast.iter_fields(self._parents[statement]) if isinstance(each, list))
        return next(each for each in lists if statement in each)

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(each for each in (node, *self.around(node)) if isinstance(each, ast.stmt))

    def statement_at(self, line: int) -> ast.stmt:
        """The innermost, and the first of several on that line."""
        found = [each for each in self.every(ast.stmt) if line in lines_of(each)]
        if not found:
            raise UnspellableError
        return min(found, key=lambda each: (len(lines_of(each)), isinstance(each, LOOPS), each.col_offset))

    def at(self, line: int, kind: type[_Node]) -> list[_Node]:
        """The expressions of this kind that span the line."""
        return [each for each in self.every(kind) if isinstance(each, ast.expr) and line in lines_of(each)]

    def calls(self, *names: str) -> list[ast.Call]:
        return [call for call in self.every(ast.Call) if last_name(call) in names]

    def code(self, node: _Placed) -> str:
        return self.text[slice(*self.span(node))]

    def span(self, node: _Placed) -> tuple[int, int]:
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno or 0, node.end_col_offset or 0)

    def _offset(self, line: int, column: int) -> int:
        return self._starts[line - 1] + len(self.lines[line - 1].encode()[:column].decode())

    def replace(self, node: _Placed, text: str) -> Spelling:
        return [Edit(self.path, *self.span(node), text)]

    def suffix(self, node: ast.expr, text: str) -> Spelling:
        """Such as ".detach()", with the brackets that it needs."""
        return self.wrap(node, "", text) if isinstance(node, _ATOMS) else self.wrap(node, "(", f"){text}")

    def with_method(self, call: ast.Call, text: str) -> Spelling:
        """In the place of a method's call, from its dot on."""
        return [Edit(self.path, self.text.rindex(".", 0, self.span(call.func)[1]), self.span(call)[1], text)]

    def wrap(self, node: ast.expr, before: str, after: str) -> Spelling:
        return [Edit(self.path, at, at, text) for at, text in zip(self.span(node), (before, after), strict=True)]

    def with_keyword(self, call: ast.Call, name: str, code: str) -> Spelling:
        if given := keyword(call, name):
            return self.replace(given, code)
        parts: list[_Placed] = [*call.args, *call.keywords]
        closing = self.span(call)[1] - 1
        if not parts:
            return [Edit(self.path, closing, closing, f"{name}={code}")]
        last = max(parts, key=self.span)
        end = self.span(last)[1]
        if end > closing:  # a generator that has only the call's own brackets
            raise UnspellableError
        rest = re.sub(r"#.*", lambda comment: " " * len(comment[0]), self.text[end:closing])
        end += rest.rfind(")") + 1  # brackets of the last argument's own
        line = self.lines[last.lineno - 1]
        indent = line[: len(line) - len(line.lstrip())]
        if "," in rest and self._starts_a_line(last) and (call.end_lineno or 0) > (last.end_lineno or 0):
            at = self._starts[(call.end_lineno or 0) - 1]
            if not self.text[at:closing].strip():  # one argument to a line
                return [Edit(self.path, at, at, f"{indent}{name}={code},{self._newline}")]
        return [Edit(self.path, end, end, f", {name}={code}")]

    def insert_before(self, statement: ast.stmt, *lines: str) -> Spelling:
        """And before the comment that leads it."""
        line = statement.lineno
        earlier = [each.end_lineno or 0 for each in self.every(ast.stmt) if (each.end_lineno or 0) < line]
        while line - 1 > max(earlier, default=line) and self.lines[line - 2].lstrip().startswith("#"):
            line -= 1
        return self._insert(line, self._indent(statement), lines)

    def insert_after(self, statement: ast.stmt, *lines: str) -> Spelling:
        last = statement.end_lineno or 0
        if not self.lines[last - 1].endswith("\n"):
            raise UnspellableError
        return self._insert(last + 1, self._indent(statement), lines)

    def put_under(self, statement: ast.stmt, header: str) -> Spelling:
        """Indent it under a line such as `with torch.no_grad():`."""
        texts = (each for each in ast.walk(statement) if isinstance(each, ast.Constant | ast.JoinedStr))
        shares_a_line = any(each.lineno == statement.end_lineno for each in self.block(statement) if each != statement)
        if shares_a_line or any(len(lines_of(each)) > 1 for each in texts):
            raise UnspellableError
        edits = self._insert(statement.lineno, self._indent(statement), [header])
        for line in lines_of(statement):
            if self.lines[line - 1].strip():
                edits.append(Edit(self.path, self._starts[line - 1], self._starts[line - 1], self.step))
        return edits

    def importing(self, module: str, name: str | None = None) -> Spelling:
        """At the end of the imports that the file begins with, unless it is there."""
        wanted = f"from {module} import {name}" if name else f"import {module}"
        imports = [each for each in self.tree.body if isinstance(each, ast.Import | ast.ImportFrom)]
        for each in imports:
            bound = {alias.name.partition(".")[0] for alias in each.names if not alias.asname}
            if (name or module) in bound and isinstance(each, ast.ImportFrom) == bool(name):
                return []
        if not imports:
            return self.insert_before(self.tree.body[bool(ast.get_docstring(self.tree))], wanted)
        following = self.tree.body[self.tree.body.index(imports[0]) :]
        end = next((at for at, each in enumerate(following) if each not in imports), len(following))
        # Two levers may both ask for it, and a line that is inserted for a lever has to come after it.
        at = self.span(following[end - 1])[1]
        at = self._starts[following[end - 1].end_lineno or 0] - len(self._newline) if end < len(following) else at
        return [Edit(self.path, at, at, self._newline + wanted)]

    @property
    def step(self) -> str:
        """One level of this file's indentation."""
        bodies = (each.body[0] for each in self.tree.body if isinstance(getattr(each, "body", None), list))  # type: ignore[attr-defined]
        return next((self._indent(first) for first in bodies if self._starts_a_line(first)), "    ")

    def _insert(self, line: int, indent: str, lines: "tuple[str, ...] | list[str]") -> Spelling:
        at = self._starts[line - 1]
        return [Edit(self.path, at, at, "".join(f"{indent}{text}{self._newline}" for text in lines))]

    def _starts_a_line(self, node: _Placed) -> bool:
        return not self.text[self._starts[node.lineno - 1] : self.span(node)[0]].strip()

    def _indent(self, statement: ast.stmt) -> str:
        if not self._starts_a_line(statement) or self.code(statement).startswith("elif"):
            raise UnspellableError
        return self.text[self._starts[statement.lineno - 1] : self.span(statement)[0]]


def lines_of(node: _Placed) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def last_name(node: ast.AST | None) -> str:
    """`size` for `size`, `args.size`, `config["size"]` and `torch.size()`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(value=str(name))):
            return name
        case ast.Call(func=inner):
            return last_name(inner)
    return ""


def keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((each.value for each in call.keywords if each.arg == name), None)


def defaults_of(listed: ast.arguments) -> list[tuple[str, ast.expr]]:
    pairs = zip([*listed.args, *listed.kwonlyargs][::-1], [*listed.defaults, *listed.kw_defaults][::-1], strict=False)
    return [(each.arg, value) for each, value in pairs if value]


def mentions(node: ast.AST, code: str) -> list[ast.Name | ast.Attribute]:
    """Each read or write of a variable, such as `x` or `self.x`, in the order of the text."""
    name = code.rpartition(".")[2]
    named = (each for each in ast.walk(node) if isinstance(each, ast.Name | ast.Attribute) and last_name(each) == name)
    found = [each for each in named if ast.unparse(each) == code]
    return sorted(found, key=lambda each: (each.lineno, each.col_offset))


def is_written(node: ast.Name | ast.Attribute) -> bool:
    return not isinstance(node.ctx, ast.Load)


def whole_number(node: ast.AST | None) -> int | None:
    """Of `64`, `1024 * 50` or `int(1e6)`."""
    match node:
        case ast.Constant(value=value) if type(value) is int:
            return value
        case ast.Call(func=ast.Name(id="int"), args=[ast.Constant(value=float(value))]) if abs(value) < 1e18:
            return int(value)
        case ast.BinOp(left=left, op=ast.Mult() | ast.Pow() as operator, right=right):
            one, other = whole_number(left), whole_number(right)
            if one and other and other > 0 and (isinstance(operator, ast.Mult) or (other < 64 and one < 100)):
                return one * other if isinstance(operator, ast.Mult) else int(one**other)
    return None
