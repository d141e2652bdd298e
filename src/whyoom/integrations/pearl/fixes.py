"""Its critics score every action at once, and its buffers copy the table of actions into every transition."""

from collections.abc import Iterator

from whyoom.core import libraries
from whyoom.core.capture.events import Module
from whyoom.fixing.job import Spelling, UnspellableError
from whyoom.fixing.levers import Lever, Step, recomputing, where_spellable
from whyoom.fixing.paper import Effect, Part
from whyoom.fixing.scene import Scene

_LEARNER = ".policy_learner."


@libraries.register("levers")
def levers(scene: Scene) -> Iterator[Lever]:
    known = next((module for module in scene.modules if _LEARNER in (module.name or "")), None)
    if known and scene.uses("pearl"):
        yield from _chunked(scene, known)
        yield from _shared(scene, known)


def _applied(scene: Scene, known: Module, remedy: str, *arguments: str) -> Spelling:
    if scene.calls(remedy):
        raise UnspellableError
    source, statement = recomputing.before_first_call(scene, known)
    line = f"{remedy}({', '.join([(known.name or '').partition(_LEARNER)[0], *arguments])})"
    return source.importing("whyoom.remedies.pearl", remedy) + source.insert_before(statement, line)


@where_spellable
def _chunked(scene: Scene, known: Module) -> Lever | None:
    actions = next((part.dims[1] for part in scene.paper.parts if part.is_passing and len(part.dims) == 3), 0)
    if not actions or scene.has_batch_norm or any("Dueling" in module.type for module in scene.modules):
        return None

    def is_pairs(part: Part) -> bool:
        """Wider than one number for each state and action, and not the batch's own table."""
        by_action = part.dims[1:2] == [actions] and len(part.dims) == 3
        flat = len(part.dims) == 2 and part.dims[0] > actions and part.dims[0] % actions == 0
        return part.is_passing and part.site.origin != "upload" and (by_action or flat)

    steps = recomputing.slices(
        scene,
        is_pairs,
        actions,
        lambda size: f"Have the critics score {size:,} of the {actions:,} actions at a time.",
        lambda size: _applied(scene, known, "chunk_critics", str(size)),
    )
    return Lever("edit:chunk_critics", [step._replace(cost=step.cost / 2) for step in steps], fills=0.5, risk=2)


@where_spellable
def _shared(scene: Scene, known: Module) -> Lever | None:
    holders = {f"`{each.holder}`" for each in scene.paper.host.growths if "replay_buffer" in each.holder}
    if not holders:
        return None
    effect = Effect(host=lambda line: 0.05 if line.name in holders else 1)
    text = "Store the table of actions once, not twice with each transition."
    return Lever("edit:share_action_tables", [Step("1", text, effect, _applied(scene, known, "share_action_tables"))])
