"""PyTorch's own switches: the allocator's segments, the optimizer's form, and fewer bits."""

import ast
import importlib.util
import os
import platform
from collections.abc import Iterator

from whyoom.core.capture.events import Configure
from whyoom.fixing import settings
from whyoom.fixing.job import Spelling
from whyoom.fixing.levers import EDIT, Lever, Step, where_spellable
from whyoom.fixing.paper import Effect, Part
from whyoom.fixing.scene import Scene
from whyoom.fixing.source import Source, keyword, last_name

_VARIABLE = "PYTORCH_CUDA_ALLOC_CONF"  # which every version reads, and prefers
_FUSED = ("Adam", "AdamW")
_FOREACH = (*_FUSED, "SGD", "RMSprop", "Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam")


def levers(scene: Scene) -> Iterator[Lever]:
    yield from _expandable(scene)
    yield from _without_copies(scene)
    yield from _eight_bits(scene)
    yield from _autocast(scene)


def has_bfloat(scene: Scene) -> bool:
    return scene.run.card.capability >= (8, 0)


def half_precision(scene: Scene, *, is_bfloat: bool = True) -> Effect | None:
    """None if the card lacks the type, or the job's activations have few bits already."""

    def is_wide(part: Part) -> bool:
        shape = part.request.shape
        return part.is_passing and part.site.module is not None and shape is not None and shape.dtype == "float32"

    types = {each.shape.dtype for each in scene.run.requests if each.shape and each.site.module}
    has_it = has_bfloat(scene) if is_bfloat else scene.run.card.capability >= (7, 0)
    if not has_it or types & {"float16", "bfloat16"}:
        return None
    weights = scene.paper.most_in(lambda part: part.state == "weights")
    return Effect(lambda part: 0.6 if is_wide(part) else 1, adds=weights // 2)  # norms and losses stay wide


def eight_bit_state(scene: Scene) -> Effect | None:
    if not importlib.util.find_spec("bitsandbytes") or not _optimizers(scene) & set(_FUSED):
        return None
    return Effect(lambda part: 0.26 if part.state == "optimizer" else 0 if _is_a_copy(part) else 1)


def _optimizers(scene: Scene) -> set[str | None]:
    return {span.owner for process in scene.run.processes for span in process.spans.get("optimizer", ())}


def _is_a_copy(part: Part) -> bool:
    return not part.state and part.site.phase == "optimizer" and part.site.op.lstrip("_").startswith("foreach")


def _made_optimizers(scene: Scene, *kinds: str) -> list[tuple[Source, ast.Call]]:
    calls = scene.calls(*(kind for kind in kinds if kind in _optimizers(scene)))
    return [(source, call) for source, call in calls if not keyword(call, "fused") and not keyword(call, "foreach")]


@where_spellable
def _expandable(scene: Scene) -> Lever | None:
    options = [each.event.options for each in scene.run.track.controls(Configure)]
    has_them = os.name == "posix" and "microsoft" not in platform.release().lower()  # not on Windows or WSL
    if not has_them or any("expandable_segments:True" in each or "cudaMallocAsync" in each for each in options):
        return None
    value = ",".join(filter(None, [*options[-1:], "expandable_segments:True"]))
    text = "Turn on expandable segments, which leave few gaps between tensors."
    step = Step(value, text, Effect(packs=True), settings.variable(scene, _VARIABLE, value), 3 * EDIT)
    return Lever(f"env:{_VARIABLE}", [step])


@where_spellable
def _without_copies(scene: Scene) -> Lever | None:
    if not (made := _made_optimizers(scene, *_FOREACH)):
        return None
    switches = [("fused", "True") if last_name(call) in _FUSED else ("foreach", "False") for _, call in made]
    spelling = [
        edit for (source, call), each in zip(made, switches, strict=True) for edit in source.with_keyword(call, *each)
    ]
    name, (switch, value) = last_name(made[0][1]), switches[0]
    text = f"Give {name} {switch}={value}, so that a step makes no copy of the whole model."
    step = Step(value, text, Effect(lambda part: not _is_a_copy(part)), spelling)
    return Lever(f"{name}.{switch}", [step], claims=("optimizer",))


@where_spellable
def _eight_bits(scene: Scene) -> Lever | None:
    effect, made = eight_bit_state(scene), _made_optimizers(scene, *_FUSED)
    if effect is None or not made:
        return None
    spelling: Spelling = []
    for source, call in made:
        spelling += source.importing("bitsandbytes") + source.replace(
            call.func, f"bitsandbytes.optim.{last_name(call)}8bit"
        )
    step = Step("8", "Keep the optimizer's state in 8 bits, with bitsandbytes.", effect, spelling, 1.4)
    return Lever(f"edit:{scene.label(*made[0])}:bits", [step], True, claims=("optimizer",), risk=2)


@where_spellable
def _autocast(scene: Scene) -> Lever | None:
    """Around the user's own call of the model. A trainer has a switch for it."""
    effect, request = half_precision(scene), scene.run.peak_request
    largest = next(
        (block for block in sorted(scene.run.blocks, key=lambda each: -each.size) if block.request.site.module), None
    )
    if effect is None or request is None or largest is None:
        return None
    process = largest.request.process
    passes = scene.run.phases[process].begun("forward", largest.born)
    callers = scene.callers(process, process.spans["forward"][passes - 1].owner) if passes else []
    source, line = scene.source_at(next(iter(callers), None))
    statement = source.statement_at(line)
    calls = {last_name(each) for each in ast.walk(statement) if isinstance(each, ast.Call)}
    if not isinstance(statement, ast.Assign) or not calls.isdisjoint(("backward", "fit", "learn", "train", "numpy")):
        return None
    spelling = source.importing("torch") + source.put_under(statement, 'with torch.autocast("cuda", torch.bfloat16):')
    text = f"Run {scene.label(source, statement)} in bfloat16, under autocast."
    return Lever("autocast:all", [Step("bfloat16", text, effect, spelling, 2.2)], True, claims=("precision",), risk=2)
