"""The operators that one process ran, and how often, with the iterations that were skipped."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from random import Random

from whyoom.core.capture.events import Call, Repeated, Stepped, Stretch, Unending

Counts = Mapping[tuple[int, int], float]  # by site and call
_SAMPLE = 15  # of steps
_NEVER = 1e-4  # what rounding leaves of a count that was taken back


@dataclass
class Work:
    calls: dict[int, Call] = field(default_factory=dict)
    steps: dict[int, list[int]] = field(default_factory=dict)  # by optimizer, the positions at which they ended
    has_end: bool = True
    _stretches: dict[int, Counter[tuple[int, int]]] = field(default_factory=dict)
    _course: list[int | Repeated] = field(default_factory=list)  # stretches by their ids

    def add(self, event: Call | Stretch | Repeated | Stepped | Unending) -> None:
        match event:
            case Call():
                self.calls[event.id] = event
            case Stretch():
                if event.calls:
                    self._stretches[event.id] = Counter(zip(event.sites, event.calls, strict=False))
                self._course.append(event.id)
            case Repeated():
                is_sound = 0 <= event.start < event.end <= len(self._course)
                self._course.append(event if is_sound else -1)
            case Stepped():
                self.steps.setdefault(event.optimizer, []).append(len(self._course))
            case Unending():
                self.has_end = False

    def between(self, start: int = 0, end: int | None = None) -> Counts:
        times: dict[int, float] = defaultdict(float)
        for position, weight in self._weights(start, len(self._course) if end is None else end):
            if isinstance(stretch := self._course[position], int):
                times[stretch] += weight
        counts: dict[tuple[int, int], float] = defaultdict(float)
        for stretch, weight in times.items():
            for key, count in self._stretches.get(stretch, {}).items():
                counts[key] += weight * count
        return {key: count for key, count in counts.items() if count > _NEVER and key[1] in self.calls}

    def sampled_steps(self) -> list[Counts]:
        """What lies between two steps of the optimizer that has most. Each is drawn by how many it stands for."""
        ends = max(self.steps.values(), key=len, default=[])
        weights, steps = dict(self._weights(0, len(self._course))), []
        for start, end in pairwise(ends):
            repeats = (each for each in self._course[start:end] if isinstance(each, Repeated))
            if start < end and all(bisect_right(ends, x.start) == bisect_right(ends, x.end) for x in repeats):
                steps.append((start, end))  # no step was skipped in between
        chances = [max(_NEVER, weights.get(end - 1, 0)) for _, end in steps]
        drawn = Random(0).choices(steps, chances, k=_SAMPLE) if steps else []
        counts = {step: self.between(*step) for step in set(drawn)}
        return [counts[step] for step in drawn]

    def _weights(self, start: int, end: int) -> Iterator[tuple[int, float]]:
        """How often each position counts. Going backwards, a repeat passes its weight on to what it repeats."""
        weight, changes = 0.0, {start: -1.0, end: 1.0} if start < end else {}
        while changes:
            weight += changes.pop(end, 0)
            end -= 1
            if end < 0 or abs(weight) < _NEVER:
                end = max(changes, default=0)
                continue
            yield end, weight
            if isinstance(entry := self._course[end], Repeated):
                changes[entry.end] = changes.get(entry.end, 0) + weight * entry.times
                changes[entry.start] = changes.get(entry.start, 0) - weight * entry.times
