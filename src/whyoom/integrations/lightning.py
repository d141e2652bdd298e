"""Lightning, under both its names.

The arguments of its Trainer that bear on memory.
"""

import ast
from collections.abc import Iterator

from whyoom.core import libraries
from whyoom.fixing.levers import Lever, Step, switches, where_spellable
from whyoom.fixing.scene import Scene
from whyoom.fixing.settings import Setting, argument
from whyoom.fixing.source import Source, keyword

_COUNT_BATCHES = ("accumulate_grad_batches", "limit_train_batches", "val_check_interval")


@libraries.register("defaults")
def defaults(scene: Scene) -> Iterator[Setting]:
    for source, call in _trainers(scene):
        by_hand = any("automatic_optimization" in each.text for each in scene.sources)
        if not by_hand and not any(keyword(call, name) for name in _COUNT_BATCHES):
            yield argument(scene, source, call, "Trainer.accumulate_grad_batches", 1)


@libraries.register("levers")
def levers(scene: Scene) -> Iterator[Lever]:
    for source, call in _trainers(scene):
        yield from _half_precision(scene, source, call)


def _trainers(scene: Scene) -> list[tuple[Source, ast.Call]]:
    return scene.calls("Trainer")[:1] if scene.uses("lightning", "pytorch_lightning") else []


@where_spellable
def _half_precision(scene: Scene, source: Source, call: ast.Call) -> Lever | None:
    if (effect := switches.half_precision(scene, is_bfloat=False)) is None:
        return None
    value = "bf16-mixed" if switches.has_bfloat(scene) else "16-mixed"
    spelling = source.with_keyword(call, "precision", f'"{value}"')
    return Lever("Trainer.precision", [Step(value, f"Train in half precision: {value}.", effect, spelling, 2.0)], True)
