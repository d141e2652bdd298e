"""Switches that the job has, or that its libraries offer. A name is a hint, and the checking run the evidence."""

import ast
import functools
import re
from collections.abc import Callable, Iterator

from whyoom.core.capture.events import Offer
from whyoom.fixing import toggles
from whyoom.fixing.job import Spelling
from whyoom.fixing.levers import EDIT, Lever, Step, placement, recomputing, sharding, switches, where_spellable
from whyoom.fixing.paper import Effect, Part
from whyoom.fixing.scene import Scene
from whyoom.fixing.toggles import Toggle

_DATA = r"(data|buffer|storage|storing|store|cache|replay|memory|image|video|frame|state|rollout)\w*"
_TO_HOST = re.compile(rf"{_DATA}_device|.*offload.*|.*(to|on|in)_(cpu|host)|cpu_{_DATA}")
_TO_CARD = re.compile(rf".*(to|on|in)_(gpu|cuda|device|vram)|(gpu|cuda)_{_DATA}|preload.*")
_RECOMPUTES = re.compile(
    r"(.*_)?((grad|gradient|act|activation|use|with)s?_(checkpoint\w*|ckpt|cp)|checkpoint(ing|_activations)|recompute\w*)"
)
_NARROWS = re.compile(r"((use|enable)_)?(amp|fp16|bf16|mixed_precision)")
_OF_STATE = re.compile(r"param|weight|optim|model|fsdp|^cpu_offload$")
_TILE = 0.3  # of a decoder's results that a tile leaves, at a guess


def levers(scene: Scene) -> Iterator[Lever]:
    for toggle in toggles.of(scene):
        turned_on = toggle.knob, f"turn on {toggle.label}", functools.partial(toggle.spell, True)
        if toggle.value is not True and _TO_HOST.fullmatch(toggle.name):
            yield from _on_host(scene, toggle, True if toggle.value is False else "cpu")
        elif toggle.value is True and _TO_CARD.fullmatch(toggle.name):
            yield from _on_host(scene, toggle, False)
        elif toggle.value is False and _RECOMPUTES.fullmatch(toggle.name):
            yield from recomputing.by_switch(scene, *turned_on)
        elif toggle.value is False and _NARROWS.fullmatch(toggle.name):
            yield from _narrowed(scene, toggle)
        elif toggle.value is False and toggle.name.endswith("reshard_after_forward"):
            yield from sharding.resharded(*turned_on)
    offers: dict[str, Offer] = {}
    for offer in sorted(scene.timeline.said(Offer), key=lambda each: len(each.name)):
        if not any(offer.method == each.method and offer.name.startswith(each.name) for each in offers.values()):
            offers[f"{offer.name}.{offer.method}()"] = offer
    for code, offer in offers.items():
        yield from _offered(scene, offer, code)


@where_spellable
def _on_host(scene: Scene, toggle: Toggle, value: bool | str) -> Lever | None:
    places = {block.request.place for block in scene.run.blocks if block.role == "resident"} | scene.paper.piling
    what, parts = "data", [part for part in scene.paper.parts if part.is_passing and part.request.place in places]
    if "activation" in toggle.name:
        what, parts = "activations", [part for part in scene.paper.parts if part.site.origin == "graph"]
    elif _OF_STATE.search(toggle.name):
        what, parts = "model's state", [part for part in scene.paper.parts if not part.is_passing]
    if (effect := placement.moved(scene, parts)) is None:
        return None
    text = f"Keep the {what} in host memory: set {toggle.label} to {value}."
    cost = placement.COPYING * (0.5 if what == "data" else 2)
    step = Step(str(value), text, effect, toggle.spell(value), cost)
    draws = any(
        re.search("rand|normal|uniform", request.site.op)
        for request in scene.run.requests
        if request.site.module is None and request.site.phase != "setup"
    )
    return Lever(toggle.knob, [step], draws=draws and what == "data", risk=3)


@where_spellable
def _narrowed(scene: Scene, toggle: Toggle) -> Lever | None:
    if (effect := switches.half_precision(scene, is_bfloat="bf" in toggle.name)) is None:
        return None
    step = Step("True", f"Compute in half precision: turn on {toggle.label}.", effect, toggle.spell(True), 1.0)
    return Lever(toggle.knob, [step], changes_results=True, claims=("precision",), risk=2)


def _offered(scene: Scene, offer: Offer, code: str) -> Iterator[Lever]:
    def spell() -> Spelling:
        source, statement = recomputing.before_first_call(scene, offer)
        return source.insert_before(statement, code)

    if "checkpoint" in offer.method:
        yield from recomputing.by_switch(scene, f"edit:{code}", f"call {code}", spell, offer.name)
    elif offer.method in ("enable_slicing", "enable_tiling"):
        yield from _in_pieces(scene, offer, code, spell)
    elif "offload" in offer.method:
        for first in (0, 1):  # where one model is nearly all, the first step gains nothing, and its lever is dropped
            yield from _offloaded(scene, offer, first)


@where_spellable
def _offloaded(scene: Scene, offer: Offer, first: int) -> Lever | None:
    """A pipeline's weights wait on the host until their model runs, or else their layer. It moves them itself."""
    source, first_use = recomputing.before_first_call(scene, offer)
    moves = [call for call in source.calls("to", "cuda") if placement.device_of(call)]

    def spell(code: str) -> Spelling:
        for call, statement in zip(moves, map(source.statement_of, moves), strict=True):
            if isinstance(call.func, ast.Attribute) and getattr(statement, "value", None) is call:
                if ast.unparse(call.func.value) == offer.name:
                    return source.replace(statement, code)
                if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == offer.name:
                    return [*source.with_method(call, ""), *source.insert_after(statement, code)]
        return source.insert_before(first_use, code)

    def step(unit: str, method: str, left: float, cost: float) -> Step:
        weights, code = scene.paper.most_in(lambda part: part.state == "weights"), f"{offer.name}.{method}()"
        effect = Effect(lambda part: left if part.state == "weights" else 1, adds_on_host=weights)
        return Step(unit, f"Keep each {unit} in host memory until it runs: call {code}.", effect, spell(code), cost)

    # The first share is a hopeful guess, so that a run tries it before the far slower second.
    steps = [step("model", offer.method, 0.3, 0.1), step("layer", "enable_sequential_cpu_offload", 0.03, 3)]
    knob = f"edit:{offer.name}:offload_{steps[first].value}s"
    return None if scene.trains else Lever(knob, steps[first:], claims=("offload",), risk=2)


@where_spellable
def _in_pieces(scene: Scene, offer: Offer, code: str, spell: Callable[[], Spelling]) -> Lever | None:
    """An autoencoder's: one image at a time, or one tile at a time."""
    modules = [each for each in scene.modules if f"{each.name}.".startswith(f"{offer.name}.")]
    inside = recomputing.inside(modules)
    largest = next((part for part in scene.paper.parts if inside(part) and len(part.dims) > 2), None)
    if largest is None or any(each.trains for each in modules):
        return None
    tiles = "til" in offer.method

    def left(part: Part) -> float:
        return 1 if not inside(part) else _TILE if tiles else 1 / largest.dims[0]

    text = f"Work on one {'tile' if tiles else 'image'} at a time: call {code}."
    step = Step(
        "1", text + " Tiles are blended where they meet." * tiles, Effect(left), spell(), 0.5 if tiles else 2 * EDIT
    )
    claims = () if tiles else tuple(each.path for each in modules)
    return Lever(f"edit:{code}", [step], tiles or any(each.has_state for each in modules), claims=claims, risk=1)
