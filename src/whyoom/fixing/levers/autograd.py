"""Graphs that no backward pass uses: not built at all, or let go of when a value is kept."""

import ast
from collections.abc import Iterator
from itertools import takewhile

from whyoom.analysis.evidence import leftovers
from whyoom.analysis.evidence.roles import Live
from whyoom.analysis.replay.timeline import Process, Request, Span
from whyoom.fixing import containers
from whyoom.fixing.job import Spelling, UnspellableError
from whyoom.fixing.levers import EDIT, Lever, Step, where_spellable
from whyoom.fixing.paper import Effect, Part
from whyoom.fixing.scene import Place, Scene
from whyoom.fixing.source import LOOPS, Source, last_name, lines_of

_DIFFERENTIATES = {"backward", "grad"}


def levers(scene: Scene) -> Iterator[Lever]:
    left = leftovers.of(scene.run)
    if left.unneeded:
        yield from _without_autograd(scene, left.unneeded)
    if left.retained:
        if not scene.trains or _are_of_evaluation(left.retained):
            yield from _without_autograd(scene, left.retained)
        yield from _detached(scene, left.retained)


def _are_of_evaluation(blocks: list[Live]) -> bool:
    """An input may have been moved before the phase was known."""
    return all(each.request.site.phase == "evaluation" for each in blocks if each.request.site.origin == "graph")


def unneeded(scene: Scene, blocks: list[Live]) -> Effect:
    """A pass without autograd still holds a layer's input and its output, and what it puts in a container."""
    places = {block.request.place for block in blocks} - containers.places_held(scene)
    passing = 2 * max(block.size for block in blocks)
    whole = sum(block.size for block in blocks)
    return Effect(lambda part: min(1, passing / whole) if part.request.place in places and not part.state else 1)


@where_spellable
def _without_autograd(scene: Scene, blocks: list[Live]) -> Lever | None:
    largest = max(blocks, key=lambda block: block.size)
    process, phases = largest.request.process, scene.run.phases[largest.request.process]
    spans = [phases.around("forward", block.born) for block in blocks if block.request.process is process]
    owners = {span.owner for span in spans if span}
    trained = _lines_that_train(scene, process, owners)
    stacks = [scene.callers(process, owner) for owner in owners] or [
        list(filter(None, [scene.place_of(largest.request.site)]))
    ]
    if any(_is_used_in_training(scene, process, owner) for owner in owners):
        return _only_in_training(scene, blocks, stacks[0])
    statements: dict[ast.stmt, Source] = {}
    # A line such as `algo.train()` takes the optimizer's steps too, and so do all that lead to it.
    stepping = {scene.place_of(site) for site in process.sites.values() if site.phase == "optimizer"}
    for stack in stacks:
        inner = takewhile(lambda place: place not in stepping, stack)
        source, line = scene.source_at(next((place for place in inner if place not in trained), None))
        statements[_widened(source, source.statement_at(line), trained)] = source
    spelling: Spelling = []
    for statement, source in statements.items():
        if not any(outer in statements for outer in source.around(statement)):
            spelling += [*source.importing("torch"), *source.put_under(statement, "with torch.no_grad():")]
    where = min(scene.label(source, statement) for statement, source in statements.items())
    text = f"Run {where} under torch.no_grad(): no backward pass uses its graph."
    phase = largest.request.site.phase
    knob = f"no_grad:{phase}" if phase in ("evaluation", "rollout") else f"edit:{where}:no_grad"
    return Lever(knob, [Step("1", text, unneeded(scene, blocks), spelling)], claims=("graph",), risk=1, cuts_graph=True)


def _only_in_training(scene: Scene, blocks: list[Live], stack: list[Place]) -> Lever | None:
    """One line serves training and evaluation, so the model's own mode has to tell them apart."""
    source, line = scene.source_at(next(iter(stack), None))
    names = {containers.name_of(module.name or "") for module in scene.modules}
    call = next((each for each in source.at(line, ast.Call) if last_name(each) in names - {""}), None)
    if call is None or not _are_of_evaluation(blocks):
        return None
    header = f"with torch.set_grad_enabled({source.code(call.func)}.training):"
    spelling = source.importing("torch") + source.put_under(source.statement_of(call), header)
    text = f"Turn autograd off at {scene.label(source, call)} in evaluation: no backward pass uses that graph."
    step = Step("1", text, unneeded(scene, blocks), spelling)
    return Lever("no_grad:evaluation", [step], claims=("graph",), risk=1, cuts_graph=True)


def _graph_phases(scene: Scene, span: Span) -> set[str]:
    track, card = scene.run.track, scene.run.index
    made = (track.slots[op] for op in track.ops[span.start[card] : span.end[card] if span.end else None] if op >= 0)
    return {slot.site.phase for slot in made if isinstance(slot, Request) and slot.site.origin == "graph"}


def _is_used_in_training(scene: Scene, process: Process, owner: str | None) -> bool:
    """Whether these lines build a graph with the model in either mode."""
    phases: set[str] = set()
    for span in process.spans["forward"]:
        if span.owner == owner and {"update", "evaluation"} <= (phases := phases | _graph_phases(scene, span)):
            return True
    return False


def _lines_that_train(scene: Scene, process: Process, wasted: set[str | None]) -> set[Place]:
    """Those that lead to any other forward pass which builds a graph."""
    first = {span.owner: span for span in reversed(process.spans.get("forward", ())) if span.owner not in wasted}
    training = [owner for owner, span in first.items() if _graph_phases(scene, span)]
    return {place for owner in training for place in scene.callers(process, owner)}


def _widened(source: Source, statement: ast.stmt, trained: set[Place]) -> ast.stmt:
    """To its loop, if nothing else there can need autograd."""

    def is_safe(node: ast.stmt) -> bool:
        names = {last_name(each) for each in ast.walk(node) if isinstance(each, ast.Call)}
        return names.isdisjoint(_DIFFERENTIATES) and not any((source.path, line) in trained for line in lines_of(node))

    if not is_safe(statement):
        raise UnspellableError
    loop = source.parent(statement)
    return loop if isinstance(loop, LOOPS) and is_safe(loop) else statement


@where_spellable
def _detached(scene: Scene, blocks: list[Live]) -> Lever | None:
    """In all the containers at once, since any one of them keeps the graph."""
    stored = {
        name: [each for each in containers.stored(scene, name) if last_name(each[1]) != "detach"]
        for name in sorted({containers.name_of(each.name) for each, _ in leftovers.variables(scene.run) if each.nodes})
        if not any(_is_differentiated(source, name) for source in scene.sources)
    }
    if not (found := [each for values in stored.values() for each in values]):
        return None
    spelling = [edit for source, value in found for edit in source.suffix(value, ".detach()")]
    places = {block.request.place for block in blocks if block.request.site.origin == "graph"}
    steps = max(1, leftovers.steps(scene.run, [b for b in blocks if b.request.place == blocks[0].request.place]))
    forecast = scene.run.forecast
    share = 2 / (steps + (forecast.tensors / forecast.bytes_per_step if forecast else 0))
    freed = (places | scene.paper.piling) - containers.places_held(scene)

    def left(part: Part) -> float:
        return min(1, share) if not part.state and part.request.place in freed else 1

    where = scene.label(*found[0])
    holders = " and ".join(f"`{name}`" for name, values in stored.items() if values)
    text = f"Detach what goes into {holders} at {where}, so that it does not keep its graph."
    step = Step("1", text, Effect(left), spelling, 2 * EDIT)
    return Lever(f"edit:{where}:detach", [step], claims=("graph",), risk=1, cuts_graph=True)


def _is_differentiated(source: Source, name: str) -> bool:
    """Whether a backward pass could start from it, perhaps through a sum."""
    derived = {name}
    for assigned in source.every(ast.Assign) * 2:
        if derived & {last_name(each) for each in ast.walk(assigned.value)}:
            derived.add(last_name(assigned.targets[0]))
    starts = {last_name(each) for call in source.calls("backward", "grad") for each in ast.walk(call)}
    return not (derived - {""}).isdisjoint(starts)
