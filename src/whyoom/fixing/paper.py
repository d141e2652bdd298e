"""What a job would need after some changes, worked out from one run without another.

The run is cut down to its fullest moments, one for each kind of place. A change scales the tensors that are live then.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import mul
from typing import NamedTuple

from whyoom.analysis.evidence import leftovers
from whyoom.analysis.evidence.card_run import Run
from whyoom.analysis.host_memory.host import CUDA_LIBRARIES
from whyoom.analysis.host_memory.use import Line, Use
from whyoom.analysis.replay.timeline import Process, Request
from whyoom.analysis.verdict import total_bound
from whyoom.core.capture.events import Site

_MOMENTS, _PARTS = 48, 600
_PACKED = 1.02  # reserved for each allocated byte, with expandable segments
_LOOSE = 1.08  # and without, where the run itself does not tell
_HOST_SHARE = 0.9  # of this machine's memory, that data may be moved into when no --ram is given


class Part(NamedTuple):
    """Tensors that are alike."""

    request: Request
    state: str | None  # weights, gradients or optimizer

    @property
    def site(self) -> Site:
        return self.request.site

    @property
    def dims(self) -> list[int]:
        return self.request.shape.dims if self.request.shape else []

    @property
    def is_passing(self) -> bool:
        """Whether a pass through the model, or the code around it, made it."""
        return not self.state and self.site.origin != "workspace" and self.site.phase != "optimizer"

    def is_in(self, module: str) -> bool:
        return f"{self.site.module}.".startswith(f"{module}.")


class Moment(NamedTuple):
    site: Site  # of the request that makes it
    lines: list[tuple[str, int]]  # of the user's, that are running
    parts: list[Part]
    sizes: list[int]
    rest: int  # in parts that are too small to follow


@dataclass(frozen=True, eq=False)
class Effect:
    card: Callable[[Part], float] = lambda _: 1.0  # the share of it that is left
    # At some moments there is no gain: for all parts ("") or for those of one module.
    spares: Callable[[Moment], str | None] = lambda _: None
    adds: int = 0
    host: Callable[[Line], float] = lambda _: 1.0
    adds_on_host: int = 0
    contexts: float = 1.0  # the share of the workers' that is left
    packs: bool = False  # it closes the gaps between tensors
    _shares: dict[int, list[float]] = field(default_factory=dict, init=False)  # by moment


class Paper:
    def __init__(self, run: Run, host: Use, lines_at: Callable[[Process, Site, int], list[tuple[str, int]]]) -> None:
        self.run, self.host, self._lines_at = run, host, lines_at
        self.fixed = sum(run.outside.values()) + run.card.in_use
        header = run.timeline.header
        if header.ram is not None:
            self.host_room = max(1, header.ram - CUDA_LIBRARIES * len(run.processes))
        else:  # the host is not judged, and must only not get worse than this machine can take
            self.host_room = max(host.need, round(_HOST_SHARE * (header.machine_ram or 0)), 1)
        self.judges_host = header.ram is not None

    @cached_property
    def moments(self) -> list[Moment]:
        track, wanted = self.run.track, self._fullest()
        live: Counter[Part] = Counter()
        parts: dict[int, Part] = {}  # by slot
        counted, tags, moments = self._sizes, track.tags, []
        for position, op in enumerate(track.ops[: max(wanted, default=-1) + 1]):
            if op < 0:
                if (size := counted[~op]) and (part := parts[~op]):
                    live[part] -= size
            elif size := counted[op]:
                request = track.slots[op]
                assert isinstance(request, Request)
                parts[op] = part = Part(request, tags[position].role if position in tags else None)
                live[part] += size
                if position in wanted:
                    moments.append(self._moment(request, position, +live))
        return moments

    @cached_property
    def _sizes(self) -> list[int]:
        return [slot.size if isinstance(slot, Request) and not slot.optional else 0 for slot in self.run.track.slots]

    def _fullest(self) -> set[int]:
        """Positions: the best of each phase and outer module first, and then of each line."""
        track, sizes, level = self.run.track, self._sizes, 0
        best: dict[int, tuple[int, int]] = {}  # by slot
        for position, op in enumerate(track.ops):
            level += sizes[op] if op >= 0 else -sizes[~op]
            if op >= 0 and sizes[op] and level > best.get(op, (0,))[0]:
                best[op] = level, position
        coarse: dict[object, int] = {}
        fine: dict[object, int] = {}
        for slot, (_, position) in sorted(best.items(), key=lambda item: item[1], reverse=True):
            request = track.slots[slot]
            assert isinstance(request, Request)
            site = request.site
            coarse.setdefault((site.phase, site.origin == "graph", *(site.module or "").split(".")[:1]), position)
            fine.setdefault((site.phase, site.file, site.line, *(site.module or "").split(".")[:3]), position)
        return {*list(coarse.values())[: _MOMENTS // 2], *list(fine.values())[: _MOMENTS // 2]}

    def _moment(self, request: Request, position: int, live: Counter[Part]) -> Moment:
        unplaced = self.run.to_come
        if forecast := self.run.forecast:
            whole = sum(each.size * count for each, count in forecast.requests.items())
            for each, count in forecast.requests.items():
                live[Part(each, None)] += (share := self.run.to_come * each.size * count // whole)
                unplaced -= share
        largest = dict(live.most_common(_PARTS))
        rest = live.total() - sum(largest.values()) + unplaced
        lines = self._lines_at(request.process, request.site, position)
        return Moment(request.site, lines, list(largest), list(largest.values()), rest)

    @cached_property
    def parts(self) -> dict[Part, int]:
        """The most that each holds at any moment, the largest first."""
        most: Counter[Part] = Counter()
        for moment in self.moments:
            most |= Counter(dict(zip(moment.parts, moment.sizes, strict=True)))
        return dict(most.most_common())

    def most_in(self, chosen: Callable[[Part], bool]) -> int:
        """That these parts hold together."""
        wanted = set(filter(chosen, self.parts))
        held = (zip(moment.parts, moment.sizes, strict=True) for moment in self.moments)
        return max((sum(size for part, size in pairs if part in wanted) for pairs in held), default=0)

    @cached_property
    def piling(self) -> set[tuple[object, ...]]:
        """The places whose tensors grow in number from step to step."""
        left, forecast = leftovers.of(self.run), self.run.forecast
        requests = [
            *(block.request for block in left.contained + left.retained),
            *(forecast.requests if forecast else ()),
        ]
        return {request.place for request in requests}

    @cached_property
    def _slack(self) -> float:
        peak, needed = max(self._levels([]), default=0), self.run.needed
        return max(1.0, (needed - self.fixed) / peak) if peak and needed else _LOOSE

    @cached_property
    def _need(self) -> float:
        return max(self.needs([]))

    def needs(self, effects: Sequence[Effect]) -> list[float]:
        """Of the card, at each moment."""
        slack = min(_PACKED, self._slack) if any(effect.packs for effect in effects) else self._slack
        contexts = self.run.extra_contexts * (1 - min((effect.contexts for effect in effects), default=1))
        added = sum(effect.adds for effect in effects)
        return [self.fixed - contexts + (level + added) * slack for level in self._levels(effects) or [0]]

    def loads(self, effects: Sequence[Effect]) -> list[float]:
        """Each need as a share of its room, and last the host's."""
        host = self.host_need(effects) / self.host_room
        needs = self.needs(effects)
        # What larger steps may add shrinks with the steps.
        varying = total_bound([doubt for doubt in self.run.bounded if doubt.kind == "shapes-vary"])
        uncertainty = self.run.uncertainty - varying * max(0.0, 1 - max(needs) / max(1.0, self._need))
        card = [(need + uncertainty) / self.run.room for need in needs]
        return [*card, host if self.judges_host or host > 1 else 0]

    def host_need(self, effects: Sequence[Effect]) -> float:
        saved = sum(line.bytes * (1 - math.prod(effect.host(line) for effect in effects)) for line in self.host.lines)
        return self.host.need - saved + sum(effect.adds_on_host for effect in effects)

    def _levels(self, effects: Sequence[Effect]) -> list[float]:
        levels = []
        for index, moment in enumerate(self.moments):
            sizes: Iterable[float] = moment.sizes
            for effect in effects:
                sizes = map(mul, sizes, self._shares(effect)[index])
            levels.append(sum(sizes) + moment.rest)
        return levels

    def _shares(self, effect: Effect) -> dict[int, list[float]]:
        if not effect._shares:
            left = {part: effect.card(part) for part in self.parts}
            for index, moment in enumerate(self.moments):
                spared = effect.spares(moment)
                effect._shares[index] = [
                    left[part] if spared is None or (spared and not part.is_in(spared)) else 1.0
                    for part in moment.parts
                ]
        return effect._shares
