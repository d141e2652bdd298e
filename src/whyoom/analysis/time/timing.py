"""A job's GPU time: in all, for a step and by module, on any known card."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from whyoom.analysis.replay.timeline import UNKNOWN_SITE, Process, Timeline
from whyoom.analysis.replay.work import Counts
from whyoom.analysis.time import costs, kernels
from whyoom.analysis.time.kernels import Kernel
from whyoom.core.capture.events import Card, Outside, Site
from whyoom.core.catalog import gpus, rates
from whyoom.report.time import Time

Launches = list[tuple[Kernel, float]]  # each with its count

_HOST_SECONDS = 15e-6  # about what Python and the dispatcher take for one operator
_SHORT_STEP = 0.01  # seconds, which an environment or a loader easily takes
_WIDEST = 4  # top over bottom, of an interval that still says something
_PRODUCTS = ("half", "tf32", "float32", "float64")


class Entry(NamedTuple):
    """One call at one place."""

    site: Site
    times: float
    results: int  # elements
    kernels: list[Kernel]


class Timing:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._kernels = timeline, dict[tuple[Process, int], list[Kernel]]()
        homes: dict[Process, Counter[int]] = defaultdict(Counter)
        for track in timeline.tracks:
            for request in track.requests():
                homes[request.process][track.index] += 1
        # How far one process keeps several cards busy at once is not known.
        self._is_spread = any(each.most_common(1)[0][1] < 0.9 * each.total() for each in homes.values())
        by_card: dict[int, list[Process]] = defaultdict(list)
        for process, cards in homes.items():
            by_card[cards.most_common(1)[0][0]].append(process)
        self._own = rates.of(timeline.header.cards[0])
        self._rates = self._own or rates.known(gpus.find(gpus.DEFAULT))  # for shares and ratios, any card will do
        entries = {
            index: [entry for process in processes for entry in self._entries(process, process.work.between())]
            for index, processes in by_card.items()
        }
        busiest = max(entries, key=lambda index: self._sum(entries[index]), default=0)
        self.entries, self._processes = entries.get(busiest, []), by_card[busiest]
        self.seconds = self._sum(self.entries)  # of what was seen or skipped, whether or not that is all

    @cached_property
    def is_whole(self) -> bool:
        outcome, processes = self._timeline.outcome, self._timeline.processes
        has_finished = outcome is not None and outcome.reason == "exited" and not outcome.status
        return has_finished and all(each.work.has_end and not (each.crash and each.cards) for each in processes)

    @cached_property
    def time(self) -> Time | None:
        if self._own is None or not self._is_known:
            return None
        total, step = self.on(self._timeline.header.cards[0])
        low, high = costs.interval(self._all, self._own) if total else (None, None)
        step_low, step_high = costs.interval(self._step, self._own) if step else (None, None)
        on_host = _HOST_SECONDS * sum(each.times for each in self.entries)
        acts = any("rollout" in process.spans for process in self._timeline.processes)
        outside = (each.event for track in self._timeline.tracks for each in track.controls(Outside))
        return Time(
            total=total, low=low, high=high, step=step, step_low=step_low, step_high=step_high,
            at_least=acts or on_host > self.seconds / 2 or (step or 1) < _SHORT_STEP,
            collectives=any(each.kind == "nccl" for each in outside),
        )  # fmt: skip

    def on(self, card: Card) -> tuple[float | None, float | None]:
        """The total and a step."""
        if not self._is_known or (there := rates.of(card)) is None:
            return None, None
        return costs.total(self._all, there) if self.is_whole else None, costs.total(self._step, there) or None

    def share(self, chosen: Callable[[Site], bool]) -> Callable[[float], float]:
        """Of the job's time, that the operators at these places take if each works in so many slices."""
        launches, whole = _merged(each for each in self.entries if chosen(each.site)), self.seconds or 1
        return lambda slices: slices * costs.total([(x.slice(slices), n) for x, n in launches], self._rates) / whole

    def by_module(self) -> dict[str, float]:
        """Shares, by path."""
        entries = defaultdict(list)
        for each in self.entries:
            entries["(optimizer)" if each.site.phase == "optimizer" else each.site.module or "(no module)"].append(each)
        return {name: self._sum(each) / self.seconds for name, each in entries.items()}

    def against(self, before: "Timing", *, by_samples: bool) -> tuple[float, float] | None:
        """Its time and its arithmetic, as multiples. Runs with other batches, or unfinished, go `by_samples`."""
        scale = before._samples / self._samples if by_samples and self._samples else float(not by_samples)
        if not (scale and before.seconds and self.seconds):
            return None
        work = scale * self.arithmetic / before.arithmetic if before.arithmetic else 1
        return scale * self.seconds / before.seconds, work

    @cached_property
    def arithmetic(self) -> float:
        return sum(kernel.work * count for kernel, count in self._all if kernel.unit in _PRODUCTS)

    @cached_property
    def _samples(self) -> float:
        """In proportion to them: the results of the products in forward passes."""
        forward = (each for each in self.entries if each.site.phase not in ("backward", "optimizer"))
        return sum(each.times * each.results for each in forward if any(x.unit in _PRODUCTS for x in each.kernels))

    @cached_property
    def _is_known(self) -> bool:
        if not self.seconds or self._is_spread or not (self.is_whole or self._step):
            return False
        low, high = costs.interval(self._all, self._rates)
        return high <= _WIDEST * low

    @cached_property
    def _all(self) -> Launches:
        return _merged(self.entries)

    @cached_property
    def _step(self) -> Launches:
        """The median of a sample."""
        drawn = [(each, step) for each in self._processes for step in each.work.sampled_steps()]
        merged = {key: _merged(self._entries(*each)) for key, each in {id(x[1]): x for x in drawn}.items()}
        steps = sorted((merged[id(step)] for _, step in drawn), key=lambda step: costs.total(step, self._rates))
        return steps[len(steps) // 2] if steps else []

    def _entries(self, process: Process, counts: Counts) -> Iterator[Entry]:
        for (site, number), count in counts.items():
            call = process.work.calls[number]
            if (launched := self._kernels.get((process, number))) is None:
                launched = self._kernels[process, number] = kernels.of(call)
            yield Entry(process.sites.get(site, UNKNOWN_SITE), count, kernels.elements(call.results[:1]), launched)

    def _sum(self, entries: Iterable[Entry]) -> float:
        return costs.total(_merged(entries), self._rates)


def _merged(entries: Iterable[Entry]) -> Launches:
    """Kernels within a factor of two count as their mean, so that a job of many shapes is costed quickly."""
    counts: dict[Kernel, float] = defaultdict(float)
    for entry in entries:
        for kernel in entry.kernels:
            counts[kernel] += entry.times
    groups: dict[object, Launches] = defaultdict(list)
    for kernel, count in counts.items():
        groups[kernel[:2], tuple(int(each).bit_length() for each in kernel[2:])].append((kernel, count))
    merged = []
    for group in groups.values():
        count, first = sum(count for _, count in group), group[0][0]
        means = [sum(float(kernel[at]) * each for kernel, each in group) / count for at in range(2, len(first))]
        merged.append((Kernel(first.kind, first.unit, *means), count))
    return merged
