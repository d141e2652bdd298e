"""Never blames the job for what whyoom did: one that fails after a leap or a forced branch is run again without it."""

import json
import os
import sys
from collections import Counter
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from whyoom.core.settings import EVERYTHING, SPARED_WORK, Settings

if TYPE_CHECKING:
    from whyoom.report import Report

_MOST = 4  # further runs


class Retries:
    def __init__(self, most: int = _MOST) -> None:
        self._most = most
        self.fields: dict[str, Any] = {"spared": [], "looping": []}  # of the next run's settings
        self._runs = 0
        self._last: Report | None = None

    def for_a_trial(self) -> "Retries":
        """A changed job is spared what this one had to be. If it fails, the change is the likelier cause."""
        further = Retries(most=1)
        further.fields = {name: list(places) for name, places in self.fields.items()}
        return further

    def final(self, settings: Settings, report: "Report") -> "Report | None":
        """The report to give, or None if the job is to run again."""
        if not os.path.exists(settings.interventions_file) or report.ending in ("interrupted", "timed-out"):
            return report
        with open(settings.interventions_file) as file:
            done: list[tuple[str, str, int]] = list(map(json.loads, file))
        if self._last and report.verdict != "oom" and any(kind == "spent" for kind, _, _ in done):
            return self._last
        self._runs += 1
        why = self._choose(done, report) if self._runs <= self._most else None
        if why is None:
            return report
        self._last = report
        print(f"whyoom: {why}, so it runs again.", file=sys.stderr)
        return None

    def _choose(self, done: list[tuple[str, str, int]], report: "Report") -> str | None:
        if looping := [place for kind, place, _ in done if kind == "looping"]:
            self.fields["looping"] += looping
            return "the job has a long loop in a library that was not followed"
        if report.verdict == "oom":
            return None
        skipped: Counter[str] = Counter()
        for kind, place, work in done:
            skipped[place] += work * (kind == "leapt")
        affordable = sorted((each for each in +skipped if skipped[each] < SPARED_WORK), key=skipped.__getitem__)
        if read := [place for kind, place, _ in done if kind == "read" and place in affordable]:
            self.fields["spared"] += read
            return "the job reads what the iterations that were skipped would have written"
        if report.ending != "crashed":
            return None
        forced = [place for kind, place, _ in done if kind == "forced"]
        if forced and (done[-1][0] == "forced" or not affordable):
            self.fields["spared"] += forced[-1:] if self._runs < _MOST - 1 else forced
        elif affordable:
            # Beside an outer loop that is spared, an inner one runs each time.
            whole = {place: work for kind, place, work in reversed(done) if kind == "recurs"}
            totals = accumulate(max(skipped[each], whole.get(each, 0)) for each in affordable)
            cheapest = affordable[: max(1, sum(total < SPARED_WORK / 4 for total in totals))]
            reached = {place: f"{place}@{turns}" for kind, place, turns in done if kind == "reached"}
            cheapest = [reached.get(each, each) for each in cheapest]
            self.fields["spared"] += cheapest if self._runs < _MOST else [EVERYTHING]
        else:
            return None
        return "the job failed after whyoom had skipped iterations or forced a branch"
