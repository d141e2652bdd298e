"""Data that can wait in host memory: a loaded checkpoint, a large tensor that is read in parts, a growing list."""

import ast
from collections.abc import Iterator

from whyoom.analysis.evidence import leftovers
from whyoom.fixing import containers
from whyoom.fixing.job import Spelling, UnspellableError
from whyoom.fixing.levers import Lever, Step, where_spellable
from whyoom.fixing.levers.copies import DESCRIBES, VIEWS
from whyoom.fixing.paper import Effect, Part
from whyoom.fixing.scene import Place, Scene
from whyoom.fixing.source import Source, is_written, keyword, last_name, mentions

COPYING = 0.4  # a guess at the time that moving each batch adds
_LOADERS = {"load": "map_location", "load_file": "device"}  # torch's and safetensors', each with its second argument
_WITHOUT_CHANCE = ("zeros", "empty", "ones", "full", "tensor", "as_tensor")  # the host draws other random numbers


def levers(scene: Scene) -> Iterator[Lever]:
    held: dict[Place | None, list[Part]] = {}
    for part in scene.paper.parts:
        if part.is_passing and part.site.module is None and part.site.origin in ("upload", "factory", "op"):
            held.setdefault(scene.place_of(part.site), []).append(part)
    for place, parts in held.items():
        if effect := moved(scene, parts):
            yield from _loaded_on_host(scene, place, effect)
            yield from _read_in_parts(scene, place, effect)
    piles = containers.held(scene)
    for finding in scene.report.findings:
        if finding.cause == "growing-container" and finding.growth and finding.growth.variable:
            piling = {block.request.place for block in leftovers.of(scene.run).contained}
            piles[containers.name_of(finding.growth.variable)] = piling or scene.paper.piling
    for name, places in piles.items():
        joins = containers.lines_that_join(scene, name)
        passing = (part for part in scene.paper.parts if part.is_passing)
        parts = [
            part
            for part in passing
            if part.request.place in places or (part.site.op in ("cat", "stack") and scene.place_of(part.site) in joins)
        ]
        if effect := moved(scene, parts):
            yield from _stored_on_host(scene, name, effect)
            yield from _stored_reduced(scene, name, parts)


def moved(scene: Scene, parts: list[Part]) -> Effect | None:
    cache = scene.run.cache  # every step reads all of it
    chosen = {part for part in parts if not (cache and cache.has(part.request))}
    size = scene.paper.most_in(chosen.__contains__)
    return Effect(lambda part: part not in chosen, adds_on_host=size) if size * 30 > scene.run.room else None


@where_spellable
def _loaded_on_host(scene: Scene, place: Place | None, effect: Effect) -> Lever | None:
    source, line = scene.source_at(place)
    for call in source.at(line, ast.Call):
        if argument := _LOADERS.get(last_name(call)):
            spelling = source.replace(call.args[1], '"cpu"') if call.args[1:] else None
            where = scene.label(source, call)
            text = f"Load the file at {where} into host memory: the copy on the GPU outlives its use."
            step = Step("cpu", text, effect, spelling or source.with_keyword(call, argument, '"cpu"'))
            return Lever(f"edit:{where}:{argument}", [step], claims=(f"line:{line}",), risk=1)
    return None


def device_of(node: ast.AST) -> str | None:
    """The text of the device that a call moves a tensor to, or makes it on."""
    if not isinstance(node, ast.Call):
        return None
    if last_name(node) == "cuda" and not node.args:
        return '"cuda"'
    given = keyword(node, "device") or (node.args[0] if last_name(node) == "to" and len(node.args) == 1 else None)
    return ast.unparse(given).replace("'", '"') if given and not ast.unparse(given).startswith("torch.float") else None


def _left_on_host(source: Source, call: ast.Call) -> Spelling:
    if isinstance(call.func, ast.Attribute) and call.func.attr in ("to", "cuda"):
        return source.with_method(call, ".cpu()")
    if last_name(call) not in _WITHOUT_CHANCE:
        raise UnspellableError
    return source.with_keyword(call, "device", '"cpu"')


@where_spellable
def _stored_on_host(scene: Scene, holder: str, effect: Effect) -> Lever | None:
    """The run shows whether what reads the container moves its items back. It fails if that mixes devices."""
    found = containers.stored(scene, holder)
    if not found:
        return None
    spelling: Spelling = []
    for source, item in found:
        if isinstance(item, ast.Call) and device_of(item) and last_name(item) in ("to", "cuda"):
            spelling += _left_on_host(source, item)
        else:
            spelling += source.suffix(item, ".cpu()")
    where = scene.label(*found[0])
    step = Step("cpu", f"Keep what goes into `{holder}` at {where} in host memory.", effect, spelling, COPYING)
    return Lever(f"edit:{where}:cpu", [step], risk=3)


@where_spellable
def _stored_reduced(scene: Scene, holder: str, parts: list[Part]) -> Lever | None:
    """Scores that are kept only to be joined row by row, and then to have their argmax taken."""
    found = containers.stored(scene, holder)
    if len(found) != 1 or sum(holder in each.text for each in scene.sources) > 1:
        return None
    source, item = found[0]
    joined = containers.only_joined(source, holder, item)
    calls = containers.argmaxes(source, joined)
    dims = max(parts, key=scene.paper.parts.__getitem__).dims
    axes = set(calls.values())
    if len(axes) != 1 or not (-len(dims) < (axis := axes.pop()) < len(dims) and axis):
        return None
    spelling = [*source.suffix(item, f".argmax({axis})"), *containers.without(source, calls)]
    where = scene.label(source, item)
    text = f"Keep only the argmax of what goes into `{holder}` at {where}, which is all that is used of it."
    effect = Effect(lambda part: 2 / dims[axis] if part in parts else 1)
    return Lever(f"edit:{where}:argmax", [Step("argmax", text, effect, spelling)], risk=1)


@where_spellable
def _read_in_parts(scene: Scene, place: Place | None, effect: Effect) -> Lever | None:
    """Every use of the tensor, and of its views, must take or set a part of it."""
    source, line = scene.source_at(place)
    made = source.statement_at(line)
    if (
        not isinstance(made, ast.Assign)
        or not isinstance(made.value, ast.Call)
        or not (device := device_of(made.value))
    ):
        return None
    target = made.targets[0]
    if (
        not isinstance(target, ast.Name | ast.Attribute)
        or last_name(made.value) in _LOADERS
        or not source.shows_every_use(made)
    ):
        return None
    if isinstance(target, ast.Attribute) and not device.startswith(('"', "self.")):
        device = '"cuda"'  # the method's own variable is not there in the others
    spelling = [*_left_on_host(source, made.value), *_moved_parts(source, target, device)]
    where = scene.label(source, made)
    text = f"Keep `{ast.unparse(target)}` ({where}) in host memory, and move each part to the GPU as it is used."
    return Lever(f"edit:{where}:cpu", [Step("cpu", text, effect, spelling, COPYING)], claims=(f"line:{line}",), risk=3)


def _moved_parts(source: Source, target: ast.Name | ast.Attribute, device: str) -> Spelling:
    scope = source.tree if isinstance(target, ast.Attribute) else source.scope(target)
    spelling: Spelling = []
    for use in mentions(scope, ast.unparse(target)):
        if use is target:
            continue
        node: ast.AST = use
        while isinstance(method := source.parent(node), ast.Attribute) and method.attr in VIEWS:
            node = source.parent(method) or method
        parent = source.parent(node)
        if is_written(use):
            raise UnspellableError
        if isinstance(parent, ast.Subscript) and parent.value is node:
            if _is_only_read(source, parent):
                spelling += source.suffix(parent, f".to({device})")
            spelling += _index_on_host(source, parent)
        elif isinstance(parent, ast.Assign) and node is not use and isinstance(view := parent.targets[0], ast.Name):
            spelling += _moved_parts(source, view, device)
        elif isinstance(parent, ast.Call) and last_name(parent) == "TensorDataset" and node in parent.args:
            spelling += _moved_batches(source, parent, parent.args.index(node), device)
        elif last_name(parent) not in (*DESCRIBES, "len"):
            raise UnspellableError
    return spelling


def _moved_batches(source: Source, data: ast.Call, column: int, device: str) -> Spelling:
    """In each loop over its loader. A loop in another function may move them already, and the run shows if not."""
    names: set[str] = set()

    def is_of_data(node: ast.AST) -> bool:
        return any(each is data or (isinstance(each, ast.Name) and each.id in names) for each in ast.walk(node))

    for assigned in source.every(ast.Assign) * 2:
        if is_of_data(assigned.value) and last_name(assigned.value).endswith(("Dataset", "Loader", "split", "Subset")):
            names |= {each.id for each in ast.walk(assigned.targets[0]) if isinstance(each, ast.Name)}
    spelling: Spelling = []
    for loop in (each for each in source.every(ast.For) if is_of_data(each.iter)):
        batch = [each for each in ast.walk(loop.target) if isinstance(each, ast.Tuple | ast.List)][-1:]
        if not batch or len(batch[0].elts) != len(data.args):
            raise UnspellableError
        name = source.code(batch[0].elts[column])
        spelling += source.insert_before(loop.body[0], f"{name} = {name}.to({device})")
    return spelling


def _is_only_read(source: Source, part: ast.expr, *, follow: bool = True) -> bool:
    """A write must reach the tensor itself, and not a copy on the card. So no view of it may be kept for one."""
    parent = source.parent(part)
    if isinstance(getattr(part, "ctx", None), ast.Store):
        return False
    if isinstance(parent, ast.Subscript) and parent.value is part:
        return _is_only_read(source, parent, follow=follow)
    if (
        isinstance(parent, ast.Attribute)
        and parent.attr in VIEWS
        and isinstance(call := source.parent(parent), ast.Call)
    ):
        return _is_only_read(source, call, follow=follow)
    if isinstance(parent, ast.keyword) and parent.arg == "out":
        raise UnspellableError
    if isinstance(parent, ast.Assign) and isinstance(name := parent.targets[0], ast.Name) and follow:
        for use in mentions(source.scope(name), name.id):
            if isinstance(source.parent(use), ast.AugAssign) or not (
                is_written(use) or _is_only_read(source, use, follow=False)
            ):
                raise UnspellableError
    return not (isinstance(parent, ast.Attribute) and parent.attr.endswith("_"))


def _index_on_host(source: Source, part: ast.Subscript) -> Spelling:
    """A host tensor takes no index that was made on the card."""
    indexes = part.slice.elts if isinstance(part.slice, ast.Tuple) else [part.slice]
    on_card = {
        last_name(each.targets[0]) for each in source.every(ast.Assign) if any(map(device_of, ast.walk(each.value)))
    }
    return [edit for each in indexes if last_name(each) in on_card - {""} for edit in source.suffix(each, ".cpu()")]
