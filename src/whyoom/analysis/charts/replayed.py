"""A card's course and segments, from a replay of a capture that leaves out no event."""

from collections.abc import Iterator
from dataclasses import replace

from whyoom.analysis.charts import segments
from whyoom.analysis.charts.thinning import Levels, Thinned
from whyoom.analysis.evidence import roles
from whyoom.analysis.evidence.card_run import Run
from whyoom.analysis.evidence.recorded import RecordedRun
from whyoom.analysis.replay.card import Conditions, Replayer, Replaying
from whyoom.analysis.replay.timeline import Process, Request
from whyoom.core.capture.events import Site
from whyoom.core.units import format_size
from whyoom.report import Role
from whyoom.report.charts import Course, Ramp, SegmentMap, Stretch

_BEYOND_THE_CARD = 1.5  # how far a forecast is drawn


class Replayed(Replaying):
    def __init__(self, run: Run, *, map_segments: bool) -> None:
        track = run.track
        # The report's peaks have the optional workspaces in them only where those do not decide the verdict.
        placed = (track.slots[slot] for slot, size in run.result.placements if size)
        optional = bool(track.refusals) or any(isinstance(each, Request) and each.optional for each in placed)
        super().__init__(Replayer(track), Conditions(run.capacity, run.card.in_use, optional, carry_on=True))
        self._run, self._map_segments = run, map_segments
        self._main = max(run.result.allocators, key=lambda each: run.result.allocators[each].peak_allocated)
        self._levels = Levels()
        self._lives: list[list[int]] = []  # each block's slot, size, birth and death
        self.segments: SegmentMap | None = None
        self._follow()

    def _follow(self) -> None:
        ops, end, levels, driver = self._run.track.ops, self._run.track.end, self._levels, self._driver
        # Other processes have phases of their own, which would only flicker through the main one's.
        phases = [
            slot.site.phase if isinstance(slot, Request) and slot.process is self._main else "" for slot in self._slots
        ]
        phase, living = "", {}
        for position, op in enumerate(ops):
            if position < end:
                self._execute((op,), position)
                if op >= 0:
                    phase = phases[op] or phase
                    if block := self._blocks[op]:
                        living[op] = life = [op, block.size, position, len(ops)]
                        self._lives.append(life)
                levels.allocated.append(self._allocated)
                levels.reserved.append(driver.used - driver.outside)
                levels.outside.append(driver.outside)
                levels.phases.append(phase or "setup")
            if op < 0 and ~op in living:
                living.pop(~op)[3] = position

    def _fail(self, position: int, process: Process, site: Site, requested: int, limit: int | None) -> None:
        super()._fail(position, process, site, requested, limit)
        failure = self._run.failure
        if self._map_segments and failure and failure.position == position:
            self.segments = segments.mapped(self._segments_of(process), failure.requested)

    def _segments_of(self, process: Process) -> Iterator[list[Stretch]]:
        makers = {
            block.address: self._run.where(request.site)
            for block, request in zip(self._blocks, self._slots, strict=True)
            if block and request.process is process
        }
        for blocks in self._allocator(process).segments():
            start = blocks[0].address
            yield [Stretch(one.address - start, one.size, not one.requested, makers.get(one.address)) for one in blocks]

    def course(self, columns: int) -> Course:
        run = self._run
        failure = None if run.failure is None else min(run.failure.position, run.track.end - 1)
        thinned = Thinned(self._levels, columns, max(0, run.result.peak.position), failure)
        return replace(thinned.course(self._with_roles(thinned), self._when), forecast=_ramp(run))

    def _with_roles(self, thinned: Thinned) -> Iterator[tuple[Role, int, int, int]]:
        run = self._run
        shown = [life for life in self._lives if thinned.shows(life[2], life[3])]
        at_peak = {block.born: block.role for block in run.blocks}
        for block in roles.judged(run.track, shown, run.phases):
            yield at_peak.get(block.born, block.role), block.size, block.born, block.died

    def _when(self, position: int, phase: str) -> str | None:
        run, op = self._run, self._run.track.ops[position]
        process, slot = self._main, self._slots[op] if op >= 0 else None
        if isinstance(slot, Request):
            process, phase = slot.process, slot.site.phase
        if isinstance(run, RecordedRun) and not run.counts_steps_at(process, position):
            return None
        return run.phases[process].describe(position, phase)


def _ramp(run: Run) -> Ramp | None:
    forecast, needed = run.forecast, run.needed
    if forecast is None or needed is None or forecast.extra * 100 < needed:
        return None
    start = needed - forecast.extra
    end = min(needed, round(max(start, run.capacity) * _BEYOND_THE_CARD))
    return Ramp(
        label=f"{forecast.variable or 'Memory'} grows by {format_size(forecast.bytes_per_step)} a step",
        first_step=forecast.step,
        last_step=forecast.step + max(1, round((end - start) / forecast.cost_per_step)),
        start=start,
        end=end,
        failing_step=run.failing_step,
    )
