"""Which iterations were skipped."""

import math
from collections import defaultdict
from collections.abc import Iterator

from whyoom.analysis.evidence import cuts
from whyoom.analysis.evidence.attribution import relative
from whyoom.analysis.replay.timeline import Timeline
from whyoom.core.capture.events import Shortened


def any_cut(timeline: Timeline) -> bool:
    return bool(timeline.said(Shortened)) or cuts.any_cut(timeline)


def notes(timeline: Timeline, stopped: bool) -> Iterator[str]:
    firsts: dict[str, list[Shortened]] = defaultdict(list)
    for process in timeline.processes:
        for each in process.said(Shortened):
            if len(firsts[each.where]) < 2:  # of the loop's first run: as it began to skip, and as it ended
                firsts[each.where].append(each)
    if not firsts:
        yield from cuts.notes(timeline, stopped)
        return
    longest = max(firsts.values(), key=lambda said: (said[0].updates is not None, said[-1].total or math.inf))[-1]
    count = "iterations of the endless" if longest.total is None else f"of the {longest.total:,} iterations of the"
    others = len(firsts) - 1
    also = f" (and shortened {others} other{'s' * (others > 1)})" if others else ""
    if len(firsts[longest.where]) < 2:
        yield f"Skipped iterations of the loop at {relative(longest.where, timeline.header.cwd)}{also}."
        return
    yield (
        f"Ran {longest.ran:,} {count} loop at {relative(longest.where, timeline.header.cwd)}{also}: "
        "the first, the last, and those where something changes. --full runs every step."
    )
