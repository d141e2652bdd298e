"""Where a position lies among a process's phases, and how to say so."""

import math
from bisect import bisect_right

from whyoom.analysis.replay.timeline import Process, Span
from whyoom.core.capture.events import Shortened

_ORDINALS = ("first", "second", "third", "fourth", "fifth")
_OVERLAPPING = 8  # phases of one name that threads may be in at once


class Phases:
    """One process's phases, as seen from one card."""

    def __init__(self, process: Process, card: int) -> None:
        self._spans, self._counts, self._card = process.spans, process.begun, card
        self._starts = {name: [span.start[card] for span in spans] for name, spans in process.spans.items()}
        cuts = [fact.data.get("updates") for fact in process.facts if fact.kind == "cut"]  # of version 1
        cuts += (each.updates for each in process.said(Shortened))
        self._counted = min((updates for updates in cuts if type(updates) is int and updates), default=math.inf)

    def begun(self, name: str, position: int) -> int:
        """How many phases of this name had begun by the op at `position`."""
        return bisect_right(self._starts.get(name, ()), position)

    def around(self, name: str, position: int) -> Span | None:
        """The phase of this name in which the op at `position` lies."""
        begun = self.begun(name, position)
        for span in reversed(self._spans.get(name, [])[max(0, begun - _OVERLAPPING) : begun]):
            if span.end is None or position < span.end[self._card]:
                return span
        return None

    def step(self, position: int) -> int:
        """The optimizer step under way, from 1."""
        if span := self.around("optimizer", position):
            return span.number
        return self._next_number("optimizer", position)

    def _next_number(self, name: str, position: int) -> int:
        """Spans keep their numbers when steps that repeat are dropped."""
        spans, begun = self._spans.get(name, []), self.begun(name, position)
        return spans[begun].number if begun < len(spans) else self._counts[name] + 1

    def describe(self, position: int, phase: str) -> str | None:
        """Such as "in the first PPO update, in backward". `phase` is that of the op's site."""
        inner = {
            "backward": ", in backward",
            "optimizer": ", in the optimizer",
            "advantages": ", in the advantage pass",
        }.get(phase, "")
        outer = [span for name in ("evaluation", "update", "rollout") if (span := self.around(name, position))]
        step = self.step(position)
        passes = self._next_number("backward", position) - 1
        count = step if "optimizer" in self._spans else passes + (phase != "backward")
        skipped = count > self._counted  # steps were left out before it, so its number would be too low
        if outer and (outer[0].owner or not inner):
            span = outer[0]
            noun = f"{span.owner} {span.name}" if span.owner else span.name
            return f"in {f'a later {noun}' if skipped else _nth(span.number, noun)}{inner}"
        if skipped:
            return "in evaluation, later in the run" if phase == "evaluation" else f"later in the run{inner}"
        if phase == "evaluation":
            return "in evaluation" + (f", after {_nth(step - 1, 'training step')}" if step > 1 else "")
        if "optimizer" not in self._spans:
            if phase == "backward":
                return f"in {_nth(max(1, passes), 'backward pass')}"
            return f"after {_nth(passes, 'backward pass')}" if passes else None
        if inner or (phase == "update" and step <= self._counts["optimizer"]):
            return f"in {_nth(step, 'training step')}{inner}"
        if step > 1:
            return f"after {_nth(step - 1, 'training step')}"
        return "in the first training step" if self.begun("backward", position) else "before the first training step"


def _nth(number: int, noun: str) -> str:
    return f"the {_ORDINALS[number - 1]} {noun}" if number <= len(_ORDINALS) else f"{noun} {number:,}"
