"""Works out what a page draws. Its size is bounded, however long the run and however many the cards."""

import os
import shlex
from dataclasses import replace
from typing import TYPE_CHECKING

from whyoom.analysis.charts import trees
from whyoom.report import Device, Report
from whyoom.report.charts import CardCharts, Charts, Course, SegmentMap

if TYPE_CHECKING:
    from whyoom.analysis.evidence.card_run import Run
    from whyoom.analysis.time.timing import Timing
    from whyoom.importers.snapshots.history import History

# For all cards together.
_COLUMNS, _NODES = 3000, 800


def of_runs(report: Report, runs: list["Run"], timing: "Timing") -> Report:
    from whyoom.analysis.charts.replayed import Replayed

    cards = []
    for device, run in zip(report.devices, runs, strict=True):
        if run.track.end and run.result.allocators:
            replayed = Replayed(run, map_segments=_is_fragmented(report, device))
            cards.append(_card(report, device, replayed.course(_COLUMNS // len(runs)), replayed.segments))
    script, *arguments = runs[0].timeline.header.argv or [""]
    command = shlex.join([os.path.basename(script), *arguments]) if script else None
    live = max(report.devices, key=lambda device: device.peak_allocated or 0).live_at_peak
    modules = trees.time_beside_memory(timing.by_module(), live) if report.time else ()
    return replace(report, charts=Charts(command=command, cards=tuple(cards), modules=modules))


def of_snapshot(report: Report, snapshot: dict[int, "History"]) -> Report:
    from whyoom.analysis.charts import traced

    cards = []
    for device in report.devices:
        history = snapshot[device.index]
        has_gaps = _is_fragmented(report, device) or 10 * history.final_gaps > history.final.reserved
        segments = traced.segment_map(history) if has_gaps else None
        cards.append(_card(report, device, traced.course(history, _COLUMNS // len(snapshot)), segments))
    return replace(report, charts=Charts(cards=tuple(cards)))


def _is_fragmented(report: Report, device: Device) -> bool:
    return any(each.cause == "fragmentation" and each.device == device.index for each in report.findings)


def _card(report: Report, device: Device, course: Course | None, segments: SegmentMap | None) -> CardCharts:
    nodes = max(1, _NODES // len(report.devices))
    return CardCharts(
        index=device.index,
        source=report.source,
        capacity=device.capacity,
        course=course,
        by_module=trees.by_module(device.live_at_peak, nodes),
        by_line=trees.by_line(device.live_at_peak, nodes),
        segments=segments,
    )
