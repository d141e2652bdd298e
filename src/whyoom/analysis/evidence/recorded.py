"""A run on a real GPU. What was measured, and what really happened, win over a replay's opinion."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from whyoom.analysis.evidence.card_run import Run
from whyoom.analysis.replay.card import Failure
from whyoom.analysis.replay.timeline import UNKNOWN_SITE, Process, Timeline, Track
from whyoom.analysis.verdict import Seen
from whyoom.core.capture.events import Measured, Refusal, Unwritten
from whyoom.core.units import format_size
from whyoom.report import Device, Doubt, Oom, Report

# Errors that mean no memory, from calls that do not go through the allocator.
_DRIVER_ERROR = re.compile(
    r"(CUDA|HIP) error: out of memory|STATUS_ALLOC_FAILED|failed with error 2\b|Failed to CUDA c"
)
_NOTICEABLE = 0.01  # of the peak


class RecordedRun(Run):
    def __init__(
        self,
        timeline: Timeline,
        track: Track,
        budget: int | None,
        doubts: Sequence[Doubt],
        driver_error: Process | None,
    ) -> None:
        self.measured = {
            process: each
            for process in timeline.processes
            for each in process.said(Measured)
            if each.device == track.index
        }
        self.fatal = next((refusal for refusal in track.refusals if refusal.request.refused), None)
        self.figures = (self.fatal.request.process.said(Refusal) or [Refusal(0)])[-1] if self.fatal else None
        self.driver_error = None if self.fatal else driver_error
        # Other programs come and go, so what counts is what they held when the job had most need.
        readings: list[Measured | Refusal] = [self.figures] if self.figures else [*self.measured.values()]
        seen = [each.programs for each in readings if each.programs is not None]
        track.card = replace(track.card, in_use=min(seen, default=track.card.in_use))
        super().__init__(timeline, track, budget, doubts)
        self.failure = self._real_failure()

    def fits_if(self, **changes: Any) -> bool:
        """A replay that finds room where the card had none proves nothing, so a change has to free a real amount."""
        freed = changes.get("capacity", self.capacity) - self.capacity
        freed += self.card.in_use - changes.get("in_use", self.card.in_use)
        unexplained = self.failure is not None and self._fits_as_replayed
        if unexplained and freed * 10 < self.capacity and (freed or self.driver_error):
            return False
        return super().fits_if(**changes)

    @cached_property
    def fits_expandable(self) -> bool:
        """What would have followed the failure was not seen, so just getting past it is not enough."""
        taken = self.live_bytes + self.card.in_use + sum(self.outside.values())
        return taken * 10 <= self.capacity * 9 and self.fits_if(expandable=True)

    @cached_property
    def _fits_as_replayed(self) -> bool:
        return super().fits_if()

    @cached_property
    def _needed_so_far(self) -> int | None:
        replayed = super()._needed_so_far
        if replayed is None:
            return None if self.failure else self.capacity
        return max(replayed + self.missed, self.capacity + 1 if self.failure else 0)

    @cached_property
    def seen(self) -> Seen:
        """Nothing here is an estimate."""
        return Seen(failed=self.failure is not None, spare=self.capacity - (self.needed or 0))

    @cached_property
    def peak_allocated(self) -> int:
        """Torch's own, where one process had the card. Only the replay knows whether several peaked together."""
        replayed = self.result.peak.allocated
        peaks = [each for each in self.measured.values() if each.allocated]
        if len(peaks) == 1 and peaks[0].exact:
            return peaks[0].allocated
        return max([replayed, *(each.allocated for each in peaks)])

    @cached_property
    def missed(self) -> int:
        """By how much the measured peak passes that of the requests in the capture."""
        gap = self.peak_allocated - self.result.peak.allocated
        return gap if gap > self.peak_allocated * _NOTICEABLE else 0

    def counts_steps_at(self, process: Process, position: int) -> bool:
        """Steps that were not written leave later ones with too low a number."""
        skips = process.said(Unwritten)
        return not skips or self.phases[process].step(position) <= skips[0].steps

    def _real_failure(self) -> Failure | None:
        if self.fatal and self.figures:
            request, position = self.fatal
            _, requested, allocated, reserved, held, free, limit, _, _ = self.figures
            if requested is None:
                return self.failure
            capped = limit is not None and limit < self.capacity and reserved + requested > limit
            return Failure(
                position, request.process, request.site, requested, allocated, reserved,
                free, held, max(0, self.capacity - free - held), limit if capped else None,
            )  # fmt: skip
        if (process := self.driver_error) is not None and process.crash is not None:
            file, _, line = (process.crash.where or "").rpartition(":")
            site = UNKNOWN_SITE._replace(file=file or None, line=int(line) if line.isdecimal() else None)
            return Failure(max(0, self.track.end - 1), process, site, 0, 0, 0, 0, 0, self.card.in_use, None)
        return None


def runs(timeline: Timeline, budget: int | None, doubts: Sequence[Doubt]) -> list[Run]:
    """Those of the cards that the job used."""
    failed_on: dict[int, Process] = {}
    for process in timeline.processes:
        if process.crash and _DRIVER_ERROR.search(process.crash.message):
            # It may not even have got a context.
            cards = process.cards or range(len(timeline.tracks))
            fullest = max(cards, key=lambda index: timeline.tracks[index].card.in_use)
            process.cards.add(fullest)
            failed_on.setdefault(fullest, process)
    used = [track for track in timeline.tracks if any(track.index in each.cards for each in timeline.processes)]
    return [
        RecordedRun(timeline, track, budget, doubts, failed_on.get(track.index))
        for track in used or timeline.tracks[:1]
    ]


def with_measurements(report: Report, judged: list[Run]) -> Report:
    by_index = {run.index: run for run in judged if isinstance(run, RecordedRun)}
    if not by_index:
        return report
    oom = report.oom
    return replace(
        report,
        devices=tuple(_device(device, by_index[device.index]) for device in report.devices),
        oom=_oom(oom, by_index[oom.device]) if oom and isinstance(oom.device, int) else oom,
        notes=(*report.notes, *(note for run in by_index.values() for note in _notes(run))),
    )


def _device(device: Device, run: RecordedRun) -> Device:
    measured = {process.pid: figures for process, figures in run.measured.items() if figures.exact}
    processes = tuple(
        replace(each, peak_allocated=figures.allocated, peak_reserved=figures.reserved)
        if (figures := measured.get(each.pid))
        else each
        for each in device.processes
    )
    reserved = [figures.reserved for figures in run.measured.values() if figures.reserved]
    peak_reserved, peak_total = device.peak_reserved or 0, device.peak_total or 0
    used = max((figures.used for figures in run.measured.values()), default=0)
    if len(reserved) == 1 and measured:
        peak_reserved, peak_total = reserved[0], max(used, reserved[0] + sum(run.outside.values()) + run.card.in_use)
    request = run.peak_request
    numbered = request is None or run.counts_steps_at(request.process, run.result.peak.position)
    return replace(
        device,
        peak_allocated=run.peak_allocated,
        peak_reserved=max([peak_reserved, *reserved]),
        peak_total=min(max(peak_total, used), max(used, run.capacity)),
        processes=processes,
        peak_when=device.peak_when if numbered else None,
    )


def _oom(oom: Oom, run: RecordedRun) -> Oom:
    if run.driver_error is not None:
        unknown: dict[str, Any] = dict.fromkeys(("requested", "allocated", "reserved", "free", "process", "others"))
        return replace(oom, **unknown, step=None, when="outside PyTorch's allocator")
    if run.failure is None or run.counts_steps_at(run.failure.process, run.failure.position):
        return oom
    steps = run.figures.steps if run.figures else 0
    step = steps + (oom.phase != "optimizer")
    inner = {"backward": ", in backward", "optimizer": ", in the optimizer", "evaluation": ", in evaluation"}
    when = f"after {step - 1:,} optimizer steps{inner.get(oom.phase or '', '')}" if step > 1 else None
    return replace(oom, step=step, when=when)


def _notes(run: RecordedRun) -> list[str]:
    notes = []
    if run.missed:
        notes.append(
            f"{format_size(run.missed)} of the peak came and went between two looks at the allocator, so it is in the "
            "totals but has no line."
        )
    if not all(figures.exact for figures in run.measured.values()):
        notes.append("PyTorch's counters held a higher peak from before the recording, so this one is from a replay.")
    return notes
