"""All that a run did not see: what its processes said, and what follows from how it ended."""

from collections import defaultdict
from collections.abc import Iterator

from whyoom.analysis.evidence import cuts
from whyoom.analysis.evidence.attribution import relative
from whyoom.analysis.replay.timeline import Process, Timeline
from whyoom.analysis.verdict import ending, unbounded
from whyoom.core.capture import events as ev
from whyoom.report import Doubt

_REAL_GPU = "`whyoom record` measures the job on a real GPU."


def of(timeline: Timeline) -> list[Doubt]:
    found = list(ending.blamed(timeline, [*ending.doubts(timeline), *_stated(timeline)]))
    if timeline.damaged:
        text = f"{timeline.damaged:,} of the capture's lines are damaged, so some memory may be missing."
        found.append(Doubt(kind="damaged", text=text, next="Copy it again, or make a new one."))
    if stopped_short := cuts.doubt(timeline):
        found.append(Doubt(kind="loop", text=stopped_short, next="--full runs every step."))
    # With the simulated card on offer and left alone, the real one would be too. Without torch, nothing was seen.
    if not timeline.said(ev.Simulated) and not unbounded(found) and not timeline.uses_gpu:
        found.append(Doubt(kind="no-gpu-use", text=ending.UNUSED, next="Run it with arguments that make it train."))
    return found


def _stated(timeline: Timeline) -> Iterator[Doubt]:
    """Each once. A process's bound is the largest that it gave, and those of processes that share a card add up."""
    alike: dict[tuple[str, str, str | None, str | None], dict[Process, list[int | None]]] = defaultdict(dict)
    said = [(event, process) for process in timeline.processes for event in process.said(ev.Doubt)]
    for event, process in sorted(said, key=lambda pair: pair[0].time):
        alike[event.kind, event.text, event.where, event.next].setdefault(process, []).append(event.bound)
    for (kind, text, where, settled_by), given in alike.items():
        bound = None
        if not any(None in bounds for bounds in given.values()):
            largest = {process: max([0, *filter(None, bounds)]) for process, bounds in given.items()}
            bound = max(
                sum(size for process, size in largest.items() if track.index in process.cards or not process.cards)
                for track in timeline.tracks
            )
        where = where and relative(where, timeline.header.cwd)
        yield Doubt(kind=kind, where=where, text=text, bound=bound, next=settled_by or _REAL_GPU)
