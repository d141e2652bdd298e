"""Switches that the job has, or that its libraries offer. A name is a hint, and the checking run the evidence."""

import functools
import re
from collections.abc import Callable, Iterator

from whyoom.core.capture.events import Offer
from whyoom.fixing import toggles
from whyoom.fixing.job import Spelling
from whyoom.fixing.levers import EDIT, Lever, Step, placement, recomputing, switches, where_spellable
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
_TILE = 0.3  # of a decoder's results that a tile leaves, at a guess


def levers(scene: Scene) -> Iterator[Lever]:
    for toggle in toggles.of(scene):
        if toggle.value is not True and _TO_HOST.fullmatch(toggle.name):
            yield from _on_host(scene, toggle, True if toggle.value is False else "cpu")
        elif toggle.value is True and _TO_CARD.fullmatch(toggle.name):
            yield from _on_host(scene, toggle, False)
        elif toggle.value is False and _RECOMPUTES.fullmatch(toggle.name):
            yield from recomputing.by_switch(
                scene, toggle.knob, f"turn on {toggle.label}", functools.partial(toggle.spell, True)
            )
        elif toggle.value is False and _NARROWS.fullmatch(toggle.name):
            yield from _narrowed(scene, toggle)
    offers: dict[str, Offer] = {}
    for offer in sorted(scene.timeline.said(Offer), key=lambda each: len(each.name)):
        if not any(offer.method == each.method and offer.name.startswith(each.name) for each in offers.values()):
            offers[f"{offer.name}.{offer.method}()"] = offer
    for code, offer in offers.items():
        yield from _offered(scene, offer, code)


@where_spellable
def _on_host(scene: Scene, toggle: Toggle, value: bool | str) -> Lever | None:
    places = {block.request.place for block in scene.run.blocks if block.role == "resident"} | scene.paper.piling
    parts = [part for part in scene.paper.parts if part.is_passing and part.request.place in places]
    if (effect := placement.moved(scene, parts)) is None:
        return None
    text = f"Keep the data in host memory: set {toggle.label} to {value}."
    step = Step(str(value), text, effect, toggle.spell(value), placement.COPYING / 2)
    draws = any(
        re.search("rand|normal|uniform", request.site.op)
        for request in scene.run.requests
        if request.site.module is None and request.site.phase != "setup"
    )
    return Lever(toggle.knob, [step], draws=draws, risk=3)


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
