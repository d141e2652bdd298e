"""Smaller sizes: a setting's name says what it is, and the tensors' shapes show whether they follow it."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from itertools import pairwise

from whyoom.analysis.evidence import leftovers
from whyoom.analysis.evidence.shapes import Cache
from whyoom.analysis.host_memory.use import Line
from whyoom.core import libraries
from whyoom.fixing import settings
from whyoom.fixing.levers import EDIT, Lever, Step, accumulation, where_spellable
from whyoom.fixing.paper import Effect, Part
from whyoom.fixing.scene import Scene
from whyoom.fixing.settings import Setting

# By the first pattern that a name has: its kind, and how much a change to it matters for what is learned.
_KINDS = (
    ("accumulation", r"accum", 0.0),
    ("splits", r"(mini|micro)_?batches|^(num|n)_(mini_?batch|chunks|splits)$", 1.0),
    (None, r"batches|norm|seed|epoch|interval|freq|every|port|start|warmup|log|save|episode|total|iter", 0.0),
    (None, r"axis|index|idx|_dim$|_first$", 0.0),
    ("length", r"(?<!max)len(gth)?$|block_size|context|(^|[_.])(ctx|seq|tokens|words|frames|bptt)($|_)", 2.5),
    ("batch", r"batch|(^|[_.])(bs|bsz|mbs)($|_)", 1.1),
    (
        "buffer",
        r"buffer|capacity|maxlen|replay|memory_size|storage|history|queue|pool_size|(^|[_.])(limit|max_size)$",
        1.2,
    ),
    ("environments", r"envs|environments", 2.0),
    ("workers", r"workers|procs|processes|runners", 1.0),
    ("horizon", r"(^|\.)(n|num)_steps|horizon|rollout|unroll", 1.8),
    ("pixels", r"max_pixels", 2.0),
    ("divisor", r"down_?(scale|sampl)|data_factor", 3.0),
    ("resolution", r"height|imgsz|(img|image|crop|input|screen)_?(size|[hw]$)|resolution|(^|[_.])(res|side|h)$", 3.0),
    (
        None,
        r"dim|hidden|layer|head|emb|vocab|chan|class|feat|width|depth|rank|step|patch|kernel|unit|atoms|obs|act|state",
        0.0,
    ),
    ("count", r"", 4.0),
)
_SMALLEST = {"length": 16, "resolution": 32, "buffer": 16, "count": 8, "horizon": 2}
_DIVIDES = 8  # a resolution up to this is what the images' sides are divided by
_Power = Callable[[Sequence[int]], int]  # of the setting, that a tensor of this shape follows


def levers(scene: Scene) -> Iterator[Lever]:
    sizes = _Sizes(scene)
    for setting, kind in sizes.kinds.items():
        if kind == "splits":
            yield from sizes.more_splits(setting)
        elif kind == "workers":
            yield from sizes.fewer_workers(setting)
        elif kind == "divisor" or (kind == "resolution" and setting.value <= _DIVIDES):
            yield from sizes.divided(setting)
        elif kind and kind != "accumulation":
            yield from sizes.smaller(setting, kind)
        if kind == "batch" and scene.trains and not _is_for_evaluation(setting):
            for passes in sizes.of_kind("accumulation"):
                if passes.value and "eval" not in passes.name and (effect := sizes.effect(setting, kind)):
                    yield from accumulation.lever(scene, setting, passes, effect)


def followed(scene: Scene) -> list[Setting]:
    """Those that some large tensor follows."""
    sizes = _Sizes(scene)
    return [each for each, kind in sizes.kinds.items() if kind and each.value > 0 and sizes.effect(each, kind)]


def _kind(setting: Setting) -> str | None:
    name = next((knob.knob.partition(".")[2] for knob in setting.reaches), ".".join(setting.name.split(".")[-2:]))
    # A key's own name decides, and its section only where that says nothing, as in `buffer.size`.
    for text in (name.rpartition(".")[2], name):
        if (kind := next(kind for kind, pattern, _ in _KINDS if re.search(pattern, text))) != "count":
            break
    return kind if kind != "count" or setting.is_free else None


def is_a_count_of_parts(knob: str) -> bool:
    """Whether its name says that more of it needs less memory."""
    name = settings.snake(re.split("[:.]", knob)[-1])
    return any(re.search(pattern, name) for kind, pattern, _ in _KINDS if kind == "splits")


def _is_for_evaluation(setting: Setting) -> bool:
    return bool(settings.FOR_EVALUATION.search(setting.name))


def _values(setting: Setting) -> set[int]:
    """As the tensors have it. A minibatch that is larger than the rollout is cut down to it."""
    passed = {min(knob.value, knob.whole or knob.value) for knob in setting.reaches if knob.value}
    return passed or {setting.value}


def _ladder(value: int, least: int, *, unit: int = 1) -> list[int]:
    """Round values below it, each about a fifth less than the last."""
    if value % 5 == 0 and unit == 1:
        rounds = [int(lead * 10**power) for power in range(12) for lead in (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)]
    else:
        rounds = [lead * 2**power // 4 for power in range(40) for lead in (4, 5, 6, 7)]
    return sorted({each for each in rounds if least <= each < value and each % unit == 0}, reverse=True)[:48]


class _Sizes:
    def __init__(self, scene: Scene) -> None:
        self.scene, self.paper = scene, scene.paper
        self.kinds = {setting: _kind(setting) for setting in settings.of(scene)}

    def of_kind(self, *kinds: str) -> list[Setting]:
        return [setting for setting, kind in self.kinds.items() if kind in kinds]

    def values_of(self, *kinds: str) -> set[int]:
        return {value for setting in self.of_kind(*kinds) for value in _values(setting)}

    @cached_property
    def _dims(self) -> set[int]:
        return {size for each in self.scene.run.requests if each.shape for size in each.shape.dims}

    @cached_property
    def _dims_of_weights(self) -> set[int]:
        return {size for part in self.paper.parts if part.state for size in part.dims}

    @where_spellable
    def smaller(self, setting: Setting, kind: str) -> Lever | None:
        together = [setting, *self._width_of(setting)]
        effect = self.effect(setting, kind)
        if effect is None:
            return None
        keeps = kind == "batch" and _is_for_evaluation(setting)
        harm = 5 * EDIT if keeps else next(harm for each, _, harm in _KINDS if each == kind)
        sequel = " Training is untouched, though a score that is taken batch by batch can move." * keeps
        least = max([_SMALLEST.get(kind, 1), *(libraries.knob(knob.knob).minimum for knob in setting.reaches)])
        cut_down = [knob.whole for knob in setting.reaches if knob.whole and knob.value == setting.value]
        value, steps = min([setting.value, *cut_down, *self._never_filled(setting, kind)]), []
        for new in _ladder(value, least, unit=32 if kind == "resolution" else 1):
            news = [new, *(max(32, each.value * new // value // 32 * 32) for each in together[1:])]
            pairs = list(zip(together, news, strict=True))
            text = " and ".join(f"{each.label} from {each.value:,} to {number:,}" for each, number in pairs)
            spelling = [part for each, number in pairs for part in each.spell(number)]
            cost = harm * (1 + math.log2(value / new) / 4)
            steps.append(Step(str(new), f"Lower {text}.{sequel}", effect(new / value), spelling, cost))
        return Lever(setting.knob, steps, not keeps, claims=(f"{kind}:{setting.value}",))

    def _width_of(self, setting: Setting) -> list[Setting]:
        name = re.sub(r"(?<![a-z])h$", "w", setting.name.replace("height", "width"))
        return [each for each in self.kinds if each.name == name != setting.name][:1]

    def effect(self, setting: Setting, kind: str) -> Callable[[float], Effect] | None:
        """By the share of its value that is left. None if nothing large follows it."""
        if kind == "count" and setting.value in self._dims_of_weights:
            return None
        if (
            kind == "length"
            and (kept := self.scene.run.cache)
            and kept.length // 20 <= setting.value <= kept.length + 1
        ):
            return self._shorter_cache(kept, setting.value)
        power = cache(self._power(setting, kind))
        piles, holders = self._piles(setting, kind)
        others = {each for one in self.of_kind("batch") if _is_for_evaluation(one) for each in _values(one)}

        def on_card(part: Part) -> int:
            if not part.is_passing:
                return 0
            if kind == "pixels":
                return part.site.module is not None
            if piles and part.request.place in self.paper.piling:
                return 1
            if kind == "batch":
                joins = self.paper.piling and part.site.op == "cat" and not part.site.module
                if joins or part.request.place in self.paper.piling:  # as many more of them pile up
                    return 0
                evaluates = part.site.phase == "evaluation"
                if evaluates != _is_for_evaluation(setting) and (others or not evaluates):
                    return 0
                if part.site.origin == "scratch" and part.site.module:
                    return 1
            return power(tuple(part.dims))

        def on_host(line: Line) -> int:
            return 1 if line.name in holders else power(line.shape or ()) if kind != "batch" else 0

        powers = {part: on_card(part) for part in self.paper.parts}
        follows = any(count and part.site.origin != "scratch" for part, count in powers.items())
        if not follows and not any(map(on_host, self.paper.host.lines)):
            return None
        return lambda share: Effect(lambda part: share ** powers[part], host=lambda line: share ** on_host(line))

    def _shorter_cache(self, kept: Cache, value: int) -> Callable[[float], Effect]:
        """The prompt and the new tokens share its length."""
        held = {part for part in self.paper.parts if part.is_passing and kept.has(part.request)}
        return lambda share: Effect(lambda part: max(0, 1 - (1 - share) * value / kept.length) if part in held else 1)

    def _power(self, setting: Setting, kind: str) -> _Power:
        values = _values(setting)
        if kind == "resolution":
            return _of_resolution(setting.value, next((each.value for each in self._width_of(setting)), setting.value))
        rivals = self.values_of(kind) - values
        # Layers fold other dimensions into the batch's, and a rollout is its steps times its environments.
        folded = {value for value in values & self._dims if kind in ("batch", "length")}
        other = self.values_of("horizon" if kind == "environments" else "environments")
        products = {value * each for value in values for each in other if kind in ("environments", "horizon")}
        products |= {each // splits for each in products for splits in self.values_of("splits") if splits}

        def power(dims: Sequence[int]) -> int:
            rows = dims[: 1 + (len(dims) > 2)]
            if kind in ("length", "count"):
                exact = sum(size in values for size in dims) + 2 * sum(math.sqrt(size) in values for size in dims)
                if exact and setting.value >= _SMALLEST[kind]:
                    return min(2, exact - (kind == "length" and exact > 1 and dims[-1] in self._dims_of_weights))
            elif not values.isdisjoint(rows if kind == "batch" else dims[:2]):
                return 1
            if kind == "buffer":  # steps by environments
                return any(0 <= value - math.prod(dims[:2]) < dims[1] for value in values) if len(dims) > 1 else 0
            if not dims or dims[0] in rivals:
                return 0
            follows = dims[0] in products or any(dims[0] % value == 0 for value in folded if value > 1)
            return follows * (1 + (list(dims[1:]) == [dims[0]]))  # all pairs of rows

        return power

    def _piles(self, setting: Setting, kind: str) -> tuple[bool, set[str]]:
        """Whether it is the number of items that pile up on the card, and in which of the host's containers."""
        if kind not in ("buffer", "count", "horizon"):
            return False, set()

        def is_near(count: float | None) -> bool:
            return any(abs((count or 0) - value) <= 0.05 * value for value in _values(setting))

        growths = [each for each in self.paper.host.growths if is_near((each.final or 0) / max(1, each.per_step))]
        piles = any(map(is_near, self._piled)) or bool(self._never_filled(setting, kind))
        return piles, {f"`{each.holder}`" for each in growths}

    @cached_property
    def _piled(self) -> list[int]:
        """The numbers of items that the card's containers come to hold."""
        run = self.scene.run
        counts = [holder.capacity or holder.items for holder, _ in leftovers.variables(run)]
        counts += [part.request.slots for part in self.paper.parts if part.request.place in self.paper.piling]
        if forecast := run.forecast:
            counts += [forecast.full_at_step or forecast.step + forecast.tensors // forecast.bytes_per_step]
        return counts

    def _never_filled(self, setting: Setting, kind: str) -> list[int]:
        """What a buffer comes to hold, if the job ends before it is full. Its limit is still the thing to lower."""
        forecast = self.scene.run.forecast
        most = forecast.step + forecast.tensors // forecast.bytes_per_step if forecast else max(self._piled, default=0)
        is_large = self.paper.most_in(lambda part: part.request.place in self.paper.piling) * 10 > self.scene.run.room
        is_made_whole = setting.value in self._dims
        return [most] if kind == "buffer" and is_large and not is_made_whole and 0 < most < setting.value else []

    @where_spellable
    def divided(self, setting: Setting) -> Lever | None:
        """Smaller images, where a setting divides their sides. Below 1, it leaves that to the job."""
        value = max(1, setting.value)

        def effect(times: int) -> Effect:
            return Effect(
                lambda part: 1 / times**2 if part.is_passing and sum(size >= 64 for size in part.dims[-3:]) > 1 else 1
            )

        text = f"Use smaller images: raise {setting.label} from {setting.value} to"
        steps = [
            Step(str(new), f"{text} {new}.", effect(new // value), setting.spell(new), 3 + math.log2(new / value) / 4)
            for new in (2 * value, 4 * value, 8 * value)
        ]
        return Lever(setting.knob, steps, changes_results=True)

    @where_spellable
    def more_splits(self, setting: Setting) -> Lever | None:
        """More minibatches are smaller ones."""
        trained = (part for part in self.paper.parts if part.site.origin == "graph" and part.dims)
        rows = next((part.dims[0] for part in trained), 0)

        def effect(share: float) -> Effect:
            return Effect(lambda part: share if part.is_passing and part.dims[:1] == [rows] else 1)

        steps = [
            Step(
                str(new := setting.value * times),
                f"Raise {setting.label} from {setting.value:,} to {new:,}.",
                effect(1 / times),
                setting.spell(new),
                1 + math.log2(times) / 4,
            )
            for times in (2**power for power in range(1, 13))
            if times <= rows // 2 and setting.value
        ]
        return Lever(setting.knob, steps, changes_results=True)

    @where_spellable
    def fewer_workers(self, setting: Setting) -> Lever | None:
        run, value = self.scene.run, setting.value
        on_card = run.extra_contexts and round(run.extra_contexts / run.one_context) in (value - 1, value)

        def effect(share: float) -> Effect:
            return Effect(contexts=share if on_card else 1, host=lambda line: share if len(line.pids) >= value else 1)

        steps = [
            Step(str(new), f"Lower {setting.label} from {value} to {new}.", effect(new / value), setting.spell(new), 1)
            for new in range(min(value, 256) - 1, 0, -1)
        ]
        return Lever(setting.knob, steps, changes_results=True)


def _of_resolution(height: int, width: int) -> _Power:
    """Layers halve an image again and again, and may flatten it."""
    scales = [(height / 2**halvings, width / 2**halvings) for halvings in range(7)]

    def power(dims: Sequence[int]) -> int:
        pairs = list(pairwise(dims[1:]))
        as_image = any(abs(h - rows) <= 2 and abs(w - columns) <= 2 for h, w in scales for rows, columns in pairs)
        flattened = sum(any(abs(size - h * w) <= h + w and size > 64 for h, w in scales) for size in dims)
        flattened = flattened or any(size % (height * width) == 0 for size in dims[:1] if size)  # as a mesh's edges
        return 2 * min(2, as_image + (flattened if not as_image or dims[0] > 64 else 0))

    return power
