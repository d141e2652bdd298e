"""A smaller batch, as many times more often. It is said to keep results only when runs of the job have shown that.

One run follows a single step (`runtime.knobs.accumulation`). What is left to judge is whether an epoch's samples fall
into the same steps, and whether the job takes as many of those, at the same rates.
"""

import ast
from collections.abc import Callable, Iterable

from whyoom.analysis.assemble import Analysis
from whyoom.core.capture.events import Accumulated, Schedule, Shortened
from whyoom.fixing.job import Spelling
from whyoom.fixing.levers import EDIT, Lever, Probe, Step, where_spellable
from whyoom.fixing.paper import Effect
from whyoom.fixing.scene import Scene
from whyoom.fixing.settings import Setting, snake
from whyoom.fixing.source import LOOPS, Source, last_name

_ROWS, _PASSES = (23, 29, 31, 37, 41, 43), 7  # primes
_HARM = 0.8  # where it changes results: still less than the smaller batch alone
_BOUNDS = ("islice", "cycle", "count", "repeat")


@where_spellable
def lever(scene: Scene, batch: Setting, passes: Setting, effect: Callable[[float], Effect]) -> Lever | None:
    name, count = (each.name.rpartition(".")[2] for each in (batch, passes))
    divided = {snake(last_name(top)) for _, _, top in _uses(scene.sources, count, ast.Div, ast.FloorDiv)}
    is_whole = name in divided  # the job divides its batch by the count, and so the batch stays
    rows = batch.value // passes.value if is_whole else batch.value
    shown = scene.accumulations.get(passes.knob)
    why = (
        "batch norm sees fewer rows" if scene.has_batch_norm and any(each.has_state for each in scene.modules) else None
    )
    if shown and not why:
        why = objection(shown, rows * passes.value * len(scene.timeline.tracks), scene.sources, count)

    def spelled(rows: int, count: int) -> Spelling:
        return [*passes.spell(count), *(batch.spell(size) if (size := rows * count**is_whole) != batch.value else ())]

    steps, sliced = [], scene.timing.share(lambda site: site.phase in ("update", "backward"))
    for times in (each for each in range(2, min(rows, 4096) + 1) if rows % each == 0):
        smaller, more = rows // times, passes.value * times
        text = "Accumulate gradients: " + f"{batch.label} from {rows:,} to {smaller:,}, and " * (not is_whole)
        text += f"{passes.label} from {passes.value:,} to {more:,}." + f" It is not the same step: {why}." * bool(why)
        cost = _HARM * bool(why) + 2 * EDIT + sliced(times) - sliced(1)
        steps.append(Step(str(more), text, effect(1 / times), spelled(smaller, more), cost))
    sizes = {size for each in scene.run.requests if each.shape for size in each.shape.dims if size}
    prime = min(_ROWS, key=lambda each: sum(size % each == 0 for size in sizes))
    return Lever(
        passes.knob,
        steps,
        bool(why),
        checked=bool(why or shown),
        draws=bool(shown and shown.draws),
        claims=(f"batch:{batch.value}",),
        probe=None if why or shown else Probe(spelled(prime, _PASSES), (prime, _PASSES)),
    )


def shown_by(probe: Analysis) -> Accumulated:
    said = probe.timeline.said(Accumulated)
    unseen = Accumulated(0, "whyoom could not follow a step, and so cannot tell", None, False, False)
    return max(said, key=lambda each: bool(each.objection), default=unseen)


def objection(shown: Accumulated, per_step: int, sources: Iterable[Source], count: str) -> str | None:
    """`per_step` is the number of samples, and `count` the name of the setting that counts the batches."""
    if shown.objection:
        return shown.objection
    counting = [(source, node) for source, node, _ in _uses(sources, count, ast.Mod)]
    counting += [(source, call) for source in sources for call in source.calls("accumulate")]
    if not all(_ends_with_its_data(*each) for each in counting):
        return "the loop counts batches, so the job would take fewer steps"
    if shown.weighs_parts or (shown.samples is None and shown.draws and not counting):
        return None
    if not shown.samples:
        return "the number of samples was not seen, and a short last batch would count for more or less"
    if shown.samples % per_step:
        return f"{shown.samples:,} samples leave a short last batch, which would count for more or less"
    return None


def difference(before: Analysis, after: Analysis) -> str | None:
    """Between the steps of the job and those of the changed job."""
    old, new = ([each.numbers for each in run.timeline.said(Schedule)][:1] for run in (before, after))
    if old != new:
        return "the learning rate or its schedule depends on the batch"
    if any(run.timeline.said(Shortened) or run.report.ending != "finished" for run in (before, after)):
        return None
    steps = {sum(len(each.spans.get("optimizer", ())) for each in run.timeline.processes) for run in (before, after)}
    return "the job would take another number of steps" if len(steps) > 1 else None


def _uses(sources: Iterable[Source], count: str, *operators: type) -> list[tuple[Source, ast.AST, ast.expr]]:
    """Where the count is the right operand, with the left one."""
    found: list[tuple[Source, ast.AST, ast.expr]] = []
    for source, node in ((each, node) for each in sources for node in each.every(ast.AST)):
        match node:
            case ast.BinOp(left, op, right) | ast.AugAssign(left, op, right) if isinstance(op, operators):
                name = snake(last_name(right))
                found += [(source, node, left)] * (name == count or "accum" in name)
    return found


def _ends_with_its_data(source: Source, node: ast.AST) -> bool:
    """Of a loop that steps at every so many turns: it has more turns when batches are smaller."""
    loops = [each for each in source.around(node) if isinstance(each, LOOPS)]
    if not loops or not isinstance(loops[0], ast.For):
        return False
    calls = [each for each in ast.walk(loops[0].iter) if isinstance(each, ast.Call)]
    is_bounded = any(
        last_name(each) in _BOUNDS or (last_name(each).endswith("range") and len(each.args) < 3) for each in calls
    )
    leaves = any(isinstance(each, ast.Break | ast.Return) for each in ast.walk(loops[-1]))
    return not (is_bounded or leaves or any(isinstance(each, ast.While) for each in loops))
