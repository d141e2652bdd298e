"""sentence-transformers. Its cached losses embed a batch in parts, and still compare every pair in it."""

import ast
from collections.abc import Iterator

from whyoom.core import libraries
from whyoom.fixing.job import Spelling, UnspellableError
from whyoom.fixing.levers import Lever, recomputing, where_spellable
from whyoom.fixing.paper import Part
from whyoom.fixing.scene import Scene
from whyoom.fixing.source import Source, last_name

_HAVE_A_CACHED_FORM = ("MultipleNegativesRankingLoss", "MultipleNegativesSymmetricRankingLoss", "GISTEmbedLoss")


@libraries.register("levers")
def levers(scene: Scene) -> Iterator[Lever]:
    for source, call in scene.calls(*_HAVE_A_CACHED_FORM)[:1] if scene.uses("sentence_transformers") else ():
        yield from _cached(scene, source, call)


@where_spellable
def _cached(scene: Scene, source: Source, call: ast.Call) -> Lever | None:
    name = f"Cached{last_name(call)}"

    def inside(part: Part) -> bool:
        return part.is_passing and part.site.module is not None

    def spell(size: int) -> Spelling:
        return [*_renamed(source, call, name), *source.with_keyword(call, "mini_batch_size", str(size))]

    def text(size: int) -> str:
        return f"Use {name} at {scene.label(source, call)}, with {size} rows at a time and every negative."

    rows = next((part.dims[0] for part in scene.paper.parts if inside(part) and len(part.dims) == 3), 0)
    steps = [step._replace(cost=step.cost / 4) for step in recomputing.slices(scene, inside, rows, text, spell) if rows]
    return Lever(f"edit:{scene.label(source, call)}:cached", steps, draws=True, fills=0.8, risk=1)


def _renamed(source: Source, call: ast.Call, name: str) -> Spelling:
    if isinstance(call.func, ast.Attribute):
        return source.replace(call.func, f"{source.code(call.func.value)}.{name}")
    for each in source.every(ast.ImportFrom):
        if each.module and last_name(call) in (alias.name for alias in each.names):
            return [*source.importing(each.module, name), *source.replace(call.func, name)]
    raise UnspellableError
