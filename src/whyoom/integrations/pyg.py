"""PyTorch Geometric. Given a sparse matrix in place of `edge_index`, some of its layers make no row for each edge."""

import ast
from collections.abc import Iterator

from whyoom.core import libraries
from whyoom.core.capture.events import Callers
from whyoom.fixing.levers import Lever, Step, where_spellable
from whyoom.fixing.paper import Effect
from whyoom.fixing.scene import Scene
from whyoom.fixing.source import LOOPS, Source, is_written, last_name, mentions

_FUSED = {"GCNConv", "GCN2Conv", "SAGEConv", "GraphConv", "GINConv", "SGConv", "LGConv", "TAGConv", "APPNP"}


@libraries.register("levers")
def levers(scene: Scene) -> Iterator[Lever]:
    layers = {each.type for each in scene.modules if each.home.startswith("torch_geometric.nn.conv")}
    if layers and layers <= _FUSED and (edges := scene.run.edges):
        yield from _sparse(scene, edges)


@where_spellable
def _sparse(scene: Scene, edges: int) -> Lever | None:
    places = dict.fromkeys(scene.place(each.places[0]) for each in scene.timeline.said(Callers) if each.places)
    calls: dict[ast.Call, Source] = {}
    for source, line in map(scene.source_at, places):
        given = (each for each in source.at(line, ast.Call) if [*map(last_name, each.args[1:])] == ["edge_index"])
        calls |= dict.fromkeys(given, source)
    spelling = []
    for call, source in calls.items():
        x, index = map(source.code, call.args)
        statement, roots = source.statement_of(call), {code.partition(".")[0] for code in (x, index)}
        for loop in (each for each in source.around(statement) if isinstance(each, LOOPS)):
            if any(is_written(use) for root in roots for use in mentions(loop, root)):
                break
            statement = loop
        if mentions(source.tree, "adjacency"):
            return None
        spelling += source.importing("torch_geometric.utils", "to_torch_csr_tensor")
        spelling += source.insert_before(statement, f"adjacency = to_torch_csr_tensor({index}.flip(0), size=len({x}))")
        spelling += source.replace(call.args[1], "adjacency")
    if not spelling:
        return None
    effect = Effect(lambda part: 0 if part.dims[:1] == [edges] and len(part.dims) > 1 else 1)
    text = (
        "Give the model a sparse adjacency matrix, which needs no row for each edge. A repeated edge then counts once."
    )
    return Lever("edit:edge_index:sparse", [Step("csr", text, effect, spelling, 0.3)], changes_results=True, risk=3)
