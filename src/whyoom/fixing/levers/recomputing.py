"""Activations that are computed again in backward: a module in slices, or some blocks of a stack."""

import ast
import re
from collections.abc import Callable, Iterator

from whyoom.core.capture.events import Cut, Module, Offer
from whyoom.fixing.job import Recompute, Spelling
from whyoom.fixing.levers import EDIT, Lever, Step, where_spellable
from whyoom.fixing.paper import Effect, Moment, Part
from whyoom.fixing.scene import Scene
from whyoom.fixing.source import LOOPS, Source, is_written, mentions

_INDEX = re.compile(r"\[(\d+)\](?=[^\[]*$)")  # the last
_NUMBER = re.compile(r"\d+(?=\D*$)")  # the last: an index, or as in `layer3`
_LAYER = re.compile(r".*?\.(?!\d)\w+\.\d+")  # the first member of a named list
_CANDIDATES = 12
_MOST_SLICES = 1024


def levers(scene: Scene) -> Iterator[Lever]:
    alike: dict[object, dict[str | None, Module]] = {}
    for module in sorted(scene.modules, key=lambda each: (each.input_bytes, each.trains)):
        if module.name and not module.is_changed:
            alike.setdefault((_NUMBER.sub("*", module.name), module.type), {})[module.name] = module
    named = {name: module for group in alike.values() for name, module in group.items()}
    whole = {tuple(_with_namesakes(group, named)): None for group in alike.values()}
    groups = [[named[name] for name in names] for names in whole]
    groups = [group for group in groups if len({each.where for each in group}) == 1]
    held = [scene.paper.most_in(inside(group)) for group in groups]
    for size, group in sorted(zip(held, groups, strict=True), key=lambda pair: -pair[0])[:_CANDIDATES]:
        if size * 50 > scene.run.room:
            for dim in (0, 1):
                yield from _chunked(scene, group, dim)
            yield from _checkpointed(scene, group)
    unnamed: dict[str, list[Module]] = {}
    for module in scene.modules:
        if not module.name and module.trains and _NUMBER.fullmatch(module.path.rpartition(".")[2]):
            unnamed.setdefault(f"{module.home}.{module.type}", []).append(module)
    for kind, group in unnamed.items():
        yield from _every(scene, kind, group)


def _with_namesakes(group: dict[str | None, Module], named: dict[str | None, Module]) -> list[str | None]:
    """An actor and a critic may both have a `net`, whose tensors cannot be told apart. A change is then to both."""
    paths = {module.path for module in group.values()}
    names = (name for name, module in named.items() if module.path in paths)
    return sorted(names, key=lambda name: (_index(named[name]), name))


def slices(
    scene: Scene,
    inside: Callable[[Part], bool],
    rows: int,
    text: Callable[[int], str],
    spell: Callable[[int], Spelling],
    adds: int = 0,
) -> list[Step]:
    """The steps of a lever that runs what is `inside` on some of its `rows` at a time."""
    cost = _time_added(scene, inside)
    sizes = {_round(-(-rows // 2**power)) for power in range(1, _MOST_SLICES.bit_length())}

    def effect(share: float) -> Effect:
        return Effect(lambda part: share if inside(part) and not _is_leaked(scene, part) else 1, adds=adds)

    return [
        Step(str(size), text(size), effect(size / rows), spell(size), cost(rows / size) + 3 * EDIT)
        for size in sorted(sizes, reverse=True)
        if size < rows
    ]


def before_first_call(scene: Scene, module: Module | Offer) -> tuple[Source, ast.stmt]:
    """A statement before which its name works: as far out of the loops around that call as can be."""
    source, line = scene.source_at(scene.place(module.where))
    root = re.split(r"[.\[]", module.name or "")[0]
    statement = source.statement_at(line)
    for outer in source.around(statement):
        if any(map(is_written, mentions(outer, root))) or outer is source.scope(statement):
            break
        if isinstance(outer, (*LOOPS, ast.With)) or (isinstance(outer, ast.If) and statement in outer.orelse):
            statement = outer
    return source, statement


def _round(size: int) -> int:
    """Down, to a power of two or to one digit."""
    unit = 10 ** (len(str(size)) - 1)
    return size if size & (size - 1) == 0 else int(size // unit * unit)


def _index(module: Module) -> int:
    return int(match[1]) if (match := _INDEX.search(module.name or "")) else 0


def inside(modules: list[Module]) -> Callable[[Part], bool]:
    paths = tuple(f"{module.path}." for module in modules)
    return lambda part: part.is_passing and f"{part.site.module}.".startswith(paths)


def _is_leaked(scene: Scene, part: Part) -> bool:
    """What the script keeps from step to step stays, however it was computed."""
    return scene.run.forecast is not None and part.request in scene.run.forecast.requests


def _time_added(scene: Scene, inside: Callable[[Part], bool]) -> Callable[[float], float]:
    """As a share of the job's, for a number of slices: each pays for its launches, and runs forward twice."""
    sites = {id(each.site) for each in scene.run.requests if inside(Part(each, None))}
    sliced = scene.timing.share(lambda site: id(site) in sites)
    again = scene.timing.share(lambda site: id(site) in sites and site.phase == "update")
    return lambda slices: sliced(slices) - sliced(1) + again(slices)


def _for_each(scene: Scene, modules: list[Module], code: str) -> tuple[str, Spelling]:
    """Their name, and the lines that run `code`, with `{}` for a module, on each."""
    source, statement = before_first_call(scene, modules[0])
    names, indexes = [module.name or "" for module in modules], list(map(_index, modules))
    label, lines = " and ".join(names), [code.format(name) for name in names]
    if len(modules) > 1 and indexes == list(range(indexes[0], indexes[-1] + 1)):
        container, _, rest = _INDEX.split(names[0])
        siblings = (each.name or "" for each in scene.modules)
        count = len({name for name in siblings if re.fullmatch(rf"{re.escape(container)}\[\d+\]", name)})
        span = f"[{indexes[0] or ''}:{indexes[-1] + 1}]"
        is_whole = not rest and count == len(modules) and not _has_more(scene, modules)
        label = f"each {rest[1:] + ' ' if rest else ''}of {container}{'' if is_whole else span}"
        variable = next(each for each in ("block", "module", "each_block") if not mentions(source.tree, each))
        lines = [
            f"for {variable} in {container}{'' if is_whole else span}:",
            source.step + code.format(variable + rest),
        ]
    return label, [*source.importing("whyoom"), *source.insert_before(statement, *lines)]


def _has_more(scene: Scene, modules: list[Module]) -> bool:
    """Whether their container has other members, such as plain layers, of which the survey does not tell."""
    container, is_inside = modules[0].path.rpartition(".")[0], inside(modules)
    parts = (Part(request, None) for request in scene.run.requests if request.site.origin in ("graph", "op"))
    others = any(part.is_in(container) and part.site.module != container and not is_inside(part) for part in parts)
    return others or _index(modules[0]) > 0 or any(each.path == container for each in scene.modules)


@where_spellable
def _chunked(scene: Scene, modules: list[Module], dim: int) -> Lever | None:
    cuts: list[Cut] = [cut for module in modules for cut in module.cuts if cut["dim"] == dim]
    if len(cuts) < len(modules) or any(cut["objection"] for cut in cuts):
        return None
    along = f" along dimension {dim}" if dim else ""
    sequel = ", recomputing each slice in backward" if modules[0].trains else ""
    draws = any(each.drops for each in modules)
    dropout = " Its random draws, as for dropout, are others of the same distribution." * draws

    def spelled(size: int) -> tuple[str, Spelling]:
        return _for_each(scene, modules, f"whyoom.chunked({{}}, {size}{f', dim={dim}' if dim else ''})")

    def text(size: int) -> str:
        return f"Run {spelled(size)[0]} on {size:,} row{'s' * (size > 1)} at a time{along}{sequel}.{dropout}"

    # Each keeps its whole input and output, and the output is joined from its slices.
    adds = sum(each.output_bytes for each in modules if each.trains) + 2 * max(each.output_bytes for each in modules)
    rows = max(cut["rows"] for cut in cuts)
    steps = slices(scene, inside(modules), rows, text, lambda size: spelled(size)[1], adds)
    steps = [
        step._replace(value=step.value + f",{dim}" * dim, cost=step.cost + (dim + 5 * draws) * EDIT) for step in steps
    ]
    is_second = dim > 0 and any(map(_can_cut_rows, modules))
    return Lever(
        _knob("chunk", modules, needs_a_patch=is_second),
        steps,
        checked=all(cut["checked"] for cut in cuts),
        draws=draws,
        claims=tuple(each.path for each in modules),
        fills=0.75,  # smaller slices cost little more
        risk=2,
    )


def _can_cut_rows(module: Module) -> bool:
    return any(cut["dim"] == 0 and not cut["objection"] for cut in module.cuts)


@where_spellable
def _checkpointed(scene: Scene, modules: list[Module]) -> Lever | None:
    """The first blocks, whose activations are held the longest."""
    if not all(module.trains and not module.reaches_outside for module in modules) or not scene.trains:
        return None
    counts = range(1, len(modules) + 1)
    steps = [_some_blocks(scene, modules[:count]) for count in counts if count <= 32 or count % 4 == len(modules) % 4]
    return Lever(_knob("checkpoint", modules), steps, claims=tuple(each.path for each in modules), risk=1)


def _knob(kind: str, modules: list[Module], *, needs_a_patch: bool = False) -> str:
    if len(modules) == 1 and not needs_a_patch:
        return f"{kind}:{modules[0].path}"
    return f"edit:{kind}:{_NUMBER.sub('*', modules[0].name or '')}" + ":dim" * needs_a_patch


def _some_blocks(scene: Scene, blocks: list[Module]) -> Step:
    label, spelling = _for_each(scene, blocks, "whyoom.checkpointed({})")
    text = f"Recompute {label} in backward, rather than keep its activations."
    return _recomputed(scene, blocks, str(len(blocks)), text, spelling)


@where_spellable
def _every(scene: Scene, kind: str, blocks: list[Module]) -> Lever | None:
    """Blocks that the job's own code has no name for, as in a model that an installed program makes."""
    if kind.startswith(("torch.nn.modules.container", "__main__", ".")) or kind in " ".join(scene.job.argv):
        return None
    can_be_started = not (scene.shell_scripts or scene.job.argv[0].endswith(".ipynb"))
    if not scene.trains or not can_be_started or any(each.reaches_outside for each in blocks):
        return None
    text = f"Recompute each {blocks[0].type} in backward, by starting the job through whyoom.remedies.recompute."
    step = _recomputed(scene, blocks, "1", text, [Recompute(kind)])
    step = step._replace(cost=step.cost + 0.2)
    return Lever(f"edit:checkpoint:{kind}", [step], claims=tuple(each.path for each in blocks), risk=1)


@where_spellable
def by_switch(scene: Scene, knob: str, how: str, spell: Callable[[], Spelling], owner: str = "") -> Lever | None:
    """The job's or its library's own recomputing, of each layer of `owner`. That restores only torch's generators."""
    layers = [each for each in scene.modules if each.trains and _LAYER.fullmatch(f".{each.path}")]
    layers = [each for each in layers if (each.name or "").startswith(owner)]
    if not layers or not scene.trains:
        return None
    repeats = any(each.has_state or each.reaches_outside for each in layers)
    text = (
        f"Recompute each layer in backward: {how}."
        + " The second pass repeats its changes of state, and draws anew." * repeats
    )
    step = _recomputed(scene, layers, "True", text, spell())
    step = step._replace(cost=step.cost + 0.5 * repeats + EDIT * bool(owner))
    return Lever(knob, [step], repeats, claims=tuple(each.path for each in layers), risk=1, cuts_graph=True)


def _recomputed(scene: Scene, blocks: list[Module], value: str, text: str, spelling: Spelling) -> Step:
    is_inside = inside(blocks)

    def running(moment: Moment) -> str | None:
        return next((each.path for each in blocks if f"{moment.site.module}.".startswith(f"{each.path}.")), None)

    def left(part: Part) -> float:
        return not is_inside(part) or part.site.origin == "backward" or _is_leaked(scene, part)

    effect = Effect(left, running, adds=sum(block.output_bytes for block in blocks))
    return Step(value, text, effect, spelling, _time_added(scene, is_inside)(1) + 2 * EDIT)
