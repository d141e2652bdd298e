"""Large tensors that need not be there: a result beside its dead operand, or a variable after its last use."""

import ast
from collections.abc import Iterator

from whyoom.analysis.evidence.roles import Live
from whyoom.analysis.replay.timeline import Request
from whyoom.fixing.job import Edit, Spelling
from whyoom.fixing.levers import Lever, Step, where_spellable
from whyoom.fixing.paper import Effect, Moment
from whyoom.fixing.scene import Scene
from whyoom.fixing.source import LOOPS, Source, is_written, last_name, lines_of, mentions

_BINARY = {
    "add": (ast.Add, "+"),
    "sub": (ast.Sub, "-"),
    "mul": (ast.Mult, "*"),
    "div": (ast.Div, "/"),
    "pow": (ast.Pow, "**"),
}
_METHODS = "add sub mul div pow relu exp log log1p sigmoid tanh abs neg sqrt rsqrt square clamp masked_fill tril triu"
_MODULES = ("torch", "F", "nn.functional", "torch.nn.functional")
VIEWS = ("view", "reshape", "flatten", "transpose", "permute", "squeeze", "unsqueeze", "unflatten", "contiguous")
DESCRIBES = ("shape", "size", "dim", "ndim", "dtype", "numel")


def levers(scene: Scene) -> Iterator[Lever]:
    blocks = [block for block in scene.run.blocks if block.role not in ("weights", "gradients", "optimizer")]
    held: dict[object, list[Live]] = {}
    for block in blocks:
        held.setdefault((block.request.site.file, block.request.site.line), []).append(block)
    for block in blocks:
        if block.size * 30 > scene.run.room and block.request.site.origin == "op":
            yield from _in_place(scene, block, blocks)
    for alike in held.values():
        kept = [block for block in alike if block.request.site.origin != "graph"]
        if sum(block.size for block in kept) * 30 > scene.run.room:
            yield from _deleted(scene, kept)


@where_spellable
def _in_place(scene: Scene, result: Live, blocks: list[Live]) -> Lever | None:
    """Autograd did not record it. The operand must be of its size and type, be new, and never be read again."""
    site = result.request.site
    name = site.op.rpartition("::")[2].removeprefix("aten.").partition(".")[0]
    if name not in _METHODS.split() or site.library:
        return None
    source, line = scene.source_at(scene.place_of(site))
    twins = [
        block
        for block in blocks
        if block.born < result.born
        and block.died <= result.died
        and (block.request.size, _dtype(block), block.request.site.file)
        == (result.request.size, _dtype(result), site.file)
        and block.request.site.origin in ("op", "factory")
    ]
    made_at = {block.request.site.line for block in twins}
    found = [each for each in _operations(source, line, name) if _is_spare(source, each[1], made_at)]
    if len({node for node, _ in found}) != 1:
        return None
    node, operand = found[0]
    where, spelling = scene.label(source, node), _spelled_in_place(source, node, operand, name)
    text = f"Compute the {name} at {where} in place: nothing reads its operand again."
    effect = Effect(
        lambda part: 0 if _are_alike(part.request, result.request) else 1,
        # From then on the result lives in the operand's place.
        lambda moment: (
            None if any(_are_alike(part.request, twin.request) for part in moment.parts for twin in twins) else ""
        ),
    )
    return Lever(f"edit:{where}:{name}_", [Step("1", text, effect, spelling)], risk=2)


def _are_alike(one: Request, other: Request) -> bool:
    """A line's first request may be counted to another phase than its later ones."""
    return (one.place, one.size) == (other.place, other.size)


def _spelled_in_place(source: Source, node: ast.expr, operand: ast.expr, name: str) -> Spelling:
    """The operand's own text stays, so that an operation within it can be made in place too."""
    (start, end), (first, last) = source.span(node), source.span(operand)
    others: list[ast.expr | ast.keyword] = []
    if isinstance(node, ast.Call):
        if getattr(node.func, "value", None) is operand:
            return [Edit(source.path, at := source.span(node.func)[1], at, "_")]
        others = [*node.args[1:], *node.keywords]
    elif isinstance(node, ast.BinOp):
        others = [node.right if operand is node.left else node.left]
    rest, statement = ", ".join(map(source.code, others)), source.statement_of(node)
    if isinstance(node, ast.BinOp) and source.parent(node) is statement and _assigns(statement, source.code(operand)):
        value = f"({rest})" if "\n" in rest else rest
        return source.replace(statement, f"{source.code(operand)} {_BINARY[name][1]}= {value}")
    before, after = (
        ("", "") if isinstance(operand, ast.Name | ast.Call) and operand.lineno == operand.end_lineno else "()"
    )
    return [Edit(source.path, start, first, before), Edit(source.path, last, end, f"{after}.{name}_({rest})")]


def _dtype(block: Live) -> str | None:
    return block.request.shape.dtype if block.request.shape else None


def _assigns(statement: ast.stmt, code: str) -> bool:
    return isinstance(statement, ast.Assign) and [ast.unparse(each) for each in statement.targets] == [code]


def _operations(source: Source, line: int, name: str) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each with an operand that could take the result."""
    for binary in source.at(line, ast.BinOp) if name in _BINARY else ():
        if isinstance(binary.op, _BINARY[name][0]):
            yield binary, binary.left
            if name in ("add", "mul"):
                yield binary, binary.right
    for unary in source.at(line, ast.UnaryOp) if name == "neg" else ():
        if isinstance(unary.op, ast.USub):
            yield unary, unary.operand
    for call in source.at(line, ast.Call):
        if last_name(call) == name and isinstance(call.func, ast.Attribute):
            if ast.unparse(call.func.value) not in _MODULES:
                yield call, call.func.value
            elif call.args:
                yield call, call.args[0]


def _is_spare(source: Source, operand: ast.expr, made_at: set[int | None]) -> bool:
    """Whether it is a tensor that was just made at one of these lines, and that has no other name or later reader."""
    if isinstance(operand, ast.Call) and isinstance(operand.func, ast.Attribute) and operand.func.attr in VIEWS:
        return _is_spare(source, operand.func.value, made_at)
    if not isinstance(operand, ast.Name):
        if last_name(operand).endswith("_") and isinstance(method := getattr(operand, "func", None), ast.Attribute):
            return _is_spare(source, method.value, made_at)
        return _is_new(operand) and not made_at.isdisjoint(lines_of(operand))
    statement = source.statement_of(operand)
    block = source.block(statement)
    made = next((each for each in reversed(block[: block.index(statement)]) if _assigns(each, operand.id)), None)
    if not isinstance(made, ast.Assign):
        return False
    later = [
        each
        for each in mentions(source.scope(statement), operand.id)
        if each is not operand and source.span(each) > source.span(made)[::-1] and not _only_describes(source, each)
    ]
    if _assigns(statement, operand.id):  # from there on, the name is the result's
        later = [each for each in later if each.lineno <= lines_of(statement)[-1] and not is_written(each)]
    elif _is_read_before(source, made, operand.id):
        return False
    return not later and _is_spare(source, made.value, made_at)


def _is_new(node: ast.expr) -> bool:
    """Arithmetic on plain numbers makes no tensor."""
    has_a_name = any(isinstance(each, ast.Name) for each in ast.walk(node))
    return has_a_name and isinstance(node, ast.BinOp | ast.UnaryOp | ast.Call)


def _only_describes(source: Source, node: ast.AST) -> bool:
    parent = source.parent(node)
    return isinstance(parent, ast.Attribute) and parent.attr in (*DESCRIBES, "device")


def _is_read_before(source: Source, made: ast.stmt, name: str) -> bool:
    """By the next iteration of a loop, or from another function."""
    scope = source.scope(made)
    loops = [each for each in source.around(made) if isinstance(each, LOOPS)]
    reads = [each for each in mentions(scope, name) if not is_written(each)]
    earlier = [each for each in reads if loops and loops[-1].lineno <= each.lineno <= lines_of(made)[-1]]
    hidden = [each for each in reads if (inner := source.scope(each)) is not scope and not _is_local(inner, name)]
    return bool(earlier or hidden) or not source.shows_every_use(made)


def _is_local(function: ast.AST, name: str) -> bool:
    parameters = (each.arg for each in ast.walk(function) if isinstance(each, ast.arg))
    declared = any(name in each.names for each in ast.walk(function) if isinstance(each, ast.Global | ast.Nonlocal))
    return not declared and (name in parameters or any(map(is_written, mentions(function, name))))


@where_spellable
def _deleted(scene: Scene, blocks: list[Live]) -> Lever | None:
    """A variable that is still there at the peak, though the text shows that nothing reads it again."""
    source, line = scene.source_at(scene.place_of(blocks[0].request.site))
    made = source.statement_at(line)
    if not isinstance(made, ast.Assign) or len(made.targets) > 1 or not isinstance(target := made.targets[0], ast.Name):
        return None
    block, scope = source.block(made), source.scope(made)
    later = [each for each in mentions(scope, target.id) if each.lineno >= made.lineno and source.scope(each) is scope]
    last = next((each for each in block if later[-1].lineno in lines_of(each)), None)
    captured = any(isinstance(each, ast.Lambda | ast.GeneratorExp) for one in later for each in source.around(one))
    if (
        last is None
        or captured
        or _is_read_before(source, made, target.id)
        or isinstance(last, ast.Return | ast.Delete)
    ):
        return None
    if last is block[-1] and source.parent(last) is scope:
        return None
    places, alive = {each.request.place for each in blocks}, range(made.lineno, lines_of(last)[-1] + 1)
    # What a backward pass lets go of, the graph holds too.
    phases = scene.run.phases[blocks[0].request.process]
    if any(phases.around("backward", each.died) for each in blocks):
        return None

    def needed(moment: Moment) -> str | None:
        return "" if any(path == source.path and at in alive for path, at in moment.lines) else None

    effect = Effect(lambda part: 0 if part.request.place in places and not part.state else 1, needed)
    where = scene.label(source, last)
    text = f"Delete `{target.id}` after its last use, at {where}."
    step = Step("1", text, effect, source.insert_after(last, f"del {target.id}"), 0.02)
    return Lever(f"edit:{scene.label(source, made)}:del", [step], claims=(f"line:{line}",), risk=1)
