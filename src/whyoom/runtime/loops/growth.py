"""Counts what the iterations that a run leaps over would have left behind, on the device and on the host."""

import gc
from collections import Counter
from dataclasses import dataclass
from types import FrameType
from typing import Any

from whyoom.core.capture import events
from whyoom.core.units import MIB
from whyoom.runtime.device import meter
from whyoom.runtime.device.books import Memory
from whyoom.runtime.loops import gauge, lanes, padding, source
from whyoom.runtime.loops.gauge import Owed, Padding
from whyoom.runtime.loops.paces import Pace
from whyoom.runtime.loops.survey import Place
from whyoom.runtime.observe import holders
from whyoom.runtime.process import frames, session

_WITNESSES = 64
_HOST_WORTH_SAYING = 16 * MIB

_on_host: dict[str, list[Padding]] = {}  # by variable, whichever loop filled it
_most_on_host: Counter[str] = Counter()
_vain_collections: Counter[str] = Counter()  # by loop. Each takes as long as a hundred small iterations.


@dataclass
class _Pile:
    """One variable's growth, or that of no known variable."""

    blocks: list[int]
    size: float = 0


class Growth:
    def __init__(self, where: str) -> None:
        self._where = where
        self._piles: dict[str | None, _Pile] = {}
        self._start: tuple[int, int, int] | None = None  # when it first skipped: iteration, level, peak
        self._growing = 0  # iterations that were skipped while it grew
        self._rate = 0.0  # bytes an iteration, at first
        self._has_levelled_off = self._swells = False
        self.added = self._told = 0
        self.may_pin = False  # it keeps blocks that can land in a large cached one, which is then never freed

    def add(
        self, pace: Pace, far: float, lengths: list[tuple[Place, float, int]], frame: FrameType, index: int
    ) -> None:
        """Before the leap's other moves. `lengths` has each container with its rate, and that of its last key."""
        level, turns = gauge.read().level, float(pace.period * far)
        before, last = (range(each.start.block, each.end.block) for each in pace.windows[-2:])
        if pace.rise * far > meter.room() / 50 and _vain_collections[self._where] < 2:
            allocated = meter.allocated()
            gc.collect()  # garbage in cycles piles up for a few iterations, and no more
            _vain_collections[self._where] += meter.allocated() == allocated
        blocks = meter.blocks() if pace.rise else []
        left = [each for each in blocks if each.number in before]
        owed = [each for each in gauge.owed if each.number in before and each.stands()]
        rest = min(pace.rise, sum(padding.rounded(each.size) for each in left) + sum(each.size for each in owed))
        fills = [fill for place, rate, key_rate in lengths if (fill := padding.fill(place, rate, far, key_rate))]
        rest -= sum(each.device for each in fills) / far
        if not fills and rest <= 0:
            self._has_levelled_off |= bool(self._piles) and not pace.rise
            return
        found = holders.scan(frame)
        holders.record(found)
        names = {each.identity: each.name for each in found.values()}
        held = {number for each in fills for number in each.held}
        loose = [each for each in left if each.number not in held]
        if rest > 0 and (graphs := [each for fill in fills for each in fill.paddings if each.real is not None]):
            alike = {each.size for each in loose}
            witnesses = [
                each for each in blocks if each.number in last and each.number not in held and each.size in alike
            ]
            for each in graphs if witnesses else ():
                each.graph, each.witnesses = rest * far / sum(x.count for x in graphs), witnesses[:_WITNESSES]
            rest *= not witnesses
        for fill in fills:
            name = names.get(id(fill.container))
            graph_blocks = [each.number for one in fill.paddings for each in one.witnesses]
            self._pile(name, graph_blocks or fill.held, sum(each.size for each in fill.paddings))
            self.may_pin |= any(each.device > MIB for each in fill.paddings)
            if name:
                self._count_host(name, fill, turns)
        if rest > 0 and (witnesses := loose or [each for debt in owed for each in debt.witnesses]):
            gauge.owed.append(Owed(round(rest * far), witnesses[:_WITNESSES]))
            self._pile(_holder_of(witnesses, found), [each.number for each in witnesses], rest * far)
            self.may_pin |= any(each.size > MIB for each in witnesses)
        if (after := gauge.read().level) > level:
            height = min(each.height for each in pace.windows) if pace.period > 1 else pace.windows[-1].height
            self._rate = self._rate or (after - level) / turns
            self._start = self._start or (index, level, level + height)
            self._growing, self._has_levelled_off = self._growing + round(turns), False
            self.added = max(self.added, after - self._start[1])
            gauge.tell_peak()

    def name_swelling(self, arrays: list[Any], frame: FrameType) -> None:
        """Before they are lengthened. That takes real memory, so the analysis lacks only their names."""
        self.may_pin |= any(each.nbytes > MIB for each in arrays)
        if not self._swells:
            self._swells, identities = True, set(map(id, arrays))
            for each in [x for x in holders.scan(frame).values() if x.identity in identities][:_WITNESSES]:
                session.write(events.Holder, each.name, 1, None, each.nodes, list(each.blocks))

    def tell(self, length: int | None, *, is_final: bool) -> None:
        """`length` is the loop's, where it has an end."""
        if self._start is None or not (is_final or self.added > 2 * self._told):
            return
        self._told, name = self.added, max(self._piles, key=lambda each: self._piles[each].size)
        main, (step, _, peak) = self._piles[name], self._start
        rate = round(self._rate) or 1
        levels_off = self._has_levelled_off or self.added < 0.8 * rate * (self._growing - 1)
        left, horizon = (None, self._growing) if length is None else (length - step, None)
        to_full = round(self.added / rate) if levels_off else None
        figures = step, left, horizon, to_full, rate, self.added, peak
        session.write(events.Growth, name, main.blocks[:_WITNESSES], self._where, *figures)

    def _pile(self, name: str | None, blocks: list[int], size: float) -> None:
        if size > 0:
            pile = self._piles.setdefault(name, _Pile(blocks))
            pile.size, pile.blocks = pile.size + size, blocks or pile.blocks

    def _count_host(self, name: str, fill: padding.Fill, turns: float) -> None:
        paddings = [each for each in (*_on_host.get(name, ()), *fill.paddings) if each.host and each.stands()]
        _on_host[name] = paddings
        to_come = round(sum(each.host * each.count for each in paddings))
        if to_come > max(_most_on_host[name], _HOST_WORTH_SAYING):
            _most_on_host[name], count = to_come, sum(each.count for each in paddings)
            real = round(max(0, len(fill.container) - count) * to_come / count)
            files = sorted({source.file_of(key) for key in (*lanes.now.lanes, *(x.key for x in lanes.now.loops))})
            files = [each for each in files if frames.owners[each] == frames.USER]
            where = source.line_that_fills(name.rpartition(".")[2].partition("[")[0], files)
            rate = round(sum(each.host * each.count for each in fill.paddings) / turns)
            levels_off = len(fill.container) == getattr(fill.container, "maxlen", None)
            session.write(events.HostGrowth, where, name, real, real + to_come, rate, levels_off)


def _holder_of(witnesses: list[Memory], found: dict[str, holders.Holder]) -> str | None:
    sizes = {each.size for each in witnesses}
    alike = {each.number for each in meter.blocks() if each.size in sizes}
    owners = [each for each in found.values() if each.nodes or (each.items > 1 and alike.intersection(each.blocks))]
    return max(owners, key=lambda each: (each.items > 3, each.nodes, each.items)).name if owners else None
