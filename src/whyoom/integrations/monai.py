"""MONAI. Its one-hot masks are floats unless it is told otherwise, each as large as a whole scan's scores."""

from collections.abc import Iterator

from whyoom.core import libraries
from whyoom.fixing.levers import Lever, Step, where_spellable
from whyoom.fixing.paper import Effect
from whyoom.fixing.scene import Scene
from whyoom.fixing.source import keyword


@libraries.register("levers")
def levers(scene: Scene) -> Iterator[Lever]:
    if scene.uses("monai"):
        yield from _masks_in_bytes(scene)


@where_spellable
def _masks_in_bytes(scene: Scene) -> Lever | None:
    calls = scene.calls("AsDiscrete", "AsDiscreted")
    calls = [(source, call) for source, call in calls if keyword(call, "to_onehot") and not keyword(call, "dtype")]
    spelling = [edit for source, call in calls for edit in source.with_keyword(call, "dtype", "torch.uint8")]
    spelling += [edit for source, _ in calls for edit in source.importing("torch")]
    effect = Effect(lambda part: 0.25 if (part.site.library or "").startswith("monai/networks/utils") else 1)
    text = "Keep the one-hot masks in bytes. Dice scores stay the same, but a difference of two masks wraps round."
    return Lever("edit:AsDiscrete:dtype", [Step("uint8", text, effect, spelling, 0.3)] * bool(calls), True, risk=2)
