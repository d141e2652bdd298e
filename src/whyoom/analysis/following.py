"""Builds a long run's timeline while the job runs, so that little is left to do when it ends."""

from whyoom.analysis.assemble import Analysis, of_timeline
from whyoom.analysis.host_memory.use import Measuring
from whyoom.analysis.replay.timeline import Builder
from whyoom.core.capture.reader import Growing, collector_paused


class Following:
    def __init__(self, path: str) -> None:
        self._capture = Growing(path)
        self._builder, self._host = Builder(self._capture.header), Measuring(self._capture.header.cwd)

    def advance(self, *, is_last: bool = False) -> None:
        with collector_paused():
            for pid, events in self._capture.take(is_last=is_last):
                self._builder.add(pid, events)
                self._host.add(pid, events)

    def finish(self, budget: int | None, charts: bool) -> Analysis | None:
        """None if a process wrote so late that the capture has to be read again, to get the order right."""
        self.advance(is_last=True)
        timeline = self._builder.finish(self._capture.damaged_lines)
        if self._capture.was_late and sum(bool(process.cards) for process in timeline.processes) > 1:
            return None
        return of_timeline(timeline, self._host.finish(), budget=budget, charts=charts)
