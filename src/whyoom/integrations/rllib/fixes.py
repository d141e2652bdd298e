"""Learners live in other processes, so their remedies go into the configuration just before it is built."""

import ast
from collections.abc import Iterator

from whyoom.analysis.evidence import leftovers
from whyoom.core import libraries
from whyoom.fixing.job import Spelling, UnspellableError
from whyoom.fixing.levers import Lever, Step, autograd, recomputing, where_spellable
from whyoom.fixing.paper import Part
from whyoom.fixing.scene import Scene
from whyoom.fixing.source import keyword, last_name


@libraries.register("levers")
def levers(scene: Scene) -> Iterator[Lever]:
    if scene.uses("ray"):
        yield from _without_autograd(scene)
        yield from _chunked(scene)


def _applied(scene: Scene, remedy: str, *arguments: str) -> Spelling:
    if scene.calls(remedy):
        raise UnspellableError
    for source, call in scene.calls("build_algo", "build", "Tuner"):
        config = keyword(call, "param_space") if last_name(call) == "Tuner" else getattr(call.func, "value", None)
        if isinstance(config, ast.expr) and "config" in ast.unparse(config).lower():
            importing = source.importing("whyoom.remedies.rllib", remedy)
            if isinstance(config, ast.Name):
                line = f"{remedy}({', '.join([config.id, *arguments])})"
                return importing + source.insert_before(source.statement_of(call), line)
            return importing + source.wrap(config, f"{remedy}(", "".join(f", {each}" for each in arguments) + ")")
    raise UnspellableError


@where_spellable
def _without_autograd(scene: Scene) -> Lever | None:
    blocks = [block for block in leftovers.of(scene.run).unneeded if block.request.site.phase == "advantages"]
    if not blocks:
        return None
    text = "Compute the advantages without autograd: no backward pass uses that graph."
    step = Step("1", text, autograd.unneeded(scene, blocks), _applied(scene, "advantages_without_autograd"))
    return Lever("no_grad:advantages", [step], cuts_graph=True)


@where_spellable
def _chunked(scene: Scene) -> Lever | None:
    def is_in_encoder(part: Part) -> bool:
        return part.is_passing and "encoder" in (part.site.module or "").lower()

    rows = next((part.dims[0] for part in scene.paper.parts if is_in_encoder(part) and part.dims), 0)
    if not rows or scene.has_batch_norm:
        return None
    steps = recomputing.slices(
        scene,
        is_in_encoder,
        rows,
        lambda size: f"Run the learners' encoders on {size:,} rows at a time, in the advantage pass too.",
        lambda size: _applied(scene, "chunk_encoders", str(size)),
    )
    return Lever("edit:chunk_encoders", steps, fills=0.75, risk=2)
