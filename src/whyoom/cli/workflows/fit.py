"""Finds the largest value of a knob that fits, or the smallest where more needs less, in a few simulated runs."""

import difflib
import math
import shlex
from dataclasses import replace

from whyoom.cli.workflows import running, simulate
from whyoom.cli.workflows.options import Options
from whyoom.cli.workflows.running import Result
from whyoom.cli.workflows.trials import Ran, Trials, announce
from whyoom.core import libraries, secrets
from whyoom.core.changes import Change, flag_value
from whyoom.core.errors import WhyoomError
from whyoom.fixing.job import Override
from whyoom.fixing.levers import sizes
from whyoom.fixing.search import MOST_RUNS, Point, Reversed, Search, falls, suitable
from whyoom.fixing.settings import Setting
from whyoom.report import Report
from whyoom.report.fit import Fit, Knob, Trial

_START = 32  # when the script's own value cannot be learned


def run(argv: list[str], knob: str | None, options: Options) -> Result:
    """The report is that of the run with the value found, or else of the smallest that failed."""
    if knob is not None and Change(knob).kind not in ("argument", "env", "arg", "chunk", "edit"):
        raise WhyoomError(f"--vary {knob} has no size to vary. Name a knob that takes a number, such as a batch size.")
    running.check(argv, options)
    watched = None if knob is None or knob.startswith("edit:") else knob  # the first run shows its own value
    with Trials(argv, options, simulate.once, watched=watched) as trials:
        if knob is None:
            return Result(_with_choices(trials, trials.first, options), trials.interrupted)
        return Result(_Fitting(trials, knob, options).run(), trials.interrupted)


class _Fitting:
    def __init__(self, trials: Trials, knob: str, options: Options) -> None:
        self._trials, self._knob, self._options = trials, knob, options
        self._search = (Reversed if sizes.is_a_count_of_parts(knob) else Search)(libraries.knob(knob).minimum)
        self._runs: dict[int, Ran] = {}
        self._setting: Setting | None = None  # of one that is written in the job's files

    def run(self) -> Report:
        first = self._trials.first
        if first.report.partial and first.report.verdict != "oom":
            return self._result(first, Fit(knob=self._knob, summary="The script did not run, so nothing was varied."))
        seen = next((each for each in first.report.knobs if each.knob == self._knob), Knob(knob=self._knob))
        own = seen.value or _number(flag_value(list(first.job.argv), Change(self._knob).target))
        if self._knob.startswith("edit:"):
            self._setting = _find(self._knob, _written(self._trials))
            own = self._setting.value
        self._search.maximum = seen.whole
        self._note(own, first) if own else self._try(_START)
        while not self._trials.interrupted and (value := self._search.next_value(_fixed_load(first.report))):
            self._try(value)
        return self._conclude(seen)

    def _try(self, value: int) -> None:
        spelling = self._setting.spell(value) if self._setting else [Override(self._knob, str(value))]
        ran = self._trials.run(self._trials.first.job.after(list(spelling)), checks_slices=False)
        if not self._trials.interrupted:
            self._note(value, ran)

    def _note(self, value: int, ran: Ran) -> None:
        report = ran.report
        load = math.inf if report.partial and report.verdict != "oom" else ran.load
        fits = report.verdict == "fits" and not report.over_budget
        self._runs[value] = ran
        self._search.points.append(Point(value, load if fits else max(load, 1.0001), fits))
        if type(self._search) is Search and falls(points := self._search.points):
            self._search = Reversed(self._search.minimum)
            self._search.points = points
        announce(f"{self._knob}={value}: {ran.outcome}")
        if report.verdict == "unknown" and not report.partial:
            self._search.minimum = value  # as with memory outside PyTorch: no value will do better

    def _conclude(self, seen: Knob) -> Report:
        search, best = self._search, self._search.best
        chosen = best or search.failure
        if chosen is None:
            return self._result(
                self._trials.first, Fit(knob=self._knob, summary="Interrupted before any value was tried.")
            )
        summary, (fixed, each) = self._summary(seen), self._costs()
        near = best and type(search) is Search and not search.is_flat and suitable(best.value, seen.whole)
        if near and near not in self._runs and len(self._runs) < MOST_RUNS and not self._trials.interrupted:
            self._try(near)
        fitted = [point.value for point in search.points if point.fits and point != chosen]
        checked = near if near and near in fitted else None
        because = None
        if checked:
            whole = libraries.knob(self._knob).whole
            because = f"divides {whole} of {seen.whole:,}" if seen.whole else "is a round size"
        fit = Fit(
            knob=self._knob,
            value=best.value if best else None,
            tried=tuple(
                Trial(value=value, verdict=ran.report.verdict, needed=ran.needed, host=ran.report.host.peak)
                for value, ran in self._runs.items()
            ),
            summary=summary,
            more_is_less=isinstance(search, Reversed),
            fixed_bytes=fixed,
            bytes_per_unit=each,
            suggested=checked,
            suggested_because=because,
        )
        if best is None or search.is_flat:
            return replace(_with_choices(self._trials, self._runs[chosen.value], self._options, self._knob), fit=fit)
        return self._result(self._runs[chosen.value], fit)

    def _summary(self, seen: Knob) -> str:
        search, best, failure = self._search, self._search.best, self._search.failure
        tried = sorted(self._runs)
        if search.is_flat:
            return f"It does not move the peak, which is the same from {tried[0]:,} to {tried[-1]:,}."
        if failure is None:
            if isinstance(search, Reversed):
                return "Nothing that was tried fails."
            if seen.whole and tried[-1] >= seen.whole:
                return f"That is all of {libraries.knob(self._knob).whole}, and more would change nothing."
            return "Nothing that was tried fails, so a larger value may fit too."
        verdict = self._runs[failure.value].report.verdict
        outcome = {"tight": "is too tight to rely on", "unknown": "gives no verdict"}.get(verdict, "does not fit")
        if best is None:
            return f"Even {failure.value:,} {outcome}."
        return f"{failure.value:,} {outcome}." + ("" if search.is_settled else " Values in between were not tried.")

    def _costs(self) -> tuple[int | None, int | None]:
        pair = self._search.line()
        if pair is None or self._search.is_flat:
            return None, None
        on_host = any((oom := ran.report.oom) is not None and oom.device == "host" for ran in self._runs.values())
        one, other = (
            ran.report.host.peak if on_host else ran.needed for ran in (self._runs[each.value] for each in pair)
        )
        if one is None or other is None or (each := (other - one) / (pair[1].value - pair[0].value)) <= 0:
            return None, None
        fixed = round(one - each * pair[0].value)
        return fixed if fixed >= 0 else None, round(each)  # a curve or a jump has no fixed part

    def _result(self, ran: Ran, fit: Fit) -> Report:
        return replace(self._trials.conclude(ran), fit=fit)


def _written(trials: Trials) -> dict[str, Setting]:
    """The sizes that only an edit can change."""
    found = sizes.followed(trials.scene(trials.first)) if trials.first.analysis.runs else []
    return {each.knob: each for each in found if each.knob.startswith("edit:")}


def _find(knob: str, settings: dict[str, Setting]) -> Setting:
    if knob not in settings:
        near = difflib.get_close_matches(knob, settings, n=1)
        hint = f"Did you mean {near[0]}?" if near else "`whyoom fit SCRIPT` lists those that it has."
        raise WhyoomError(f"The job's files have no size {knob}. {hint}")
    return settings[knob]


def _with_choices(trials: Trials, ran: Ran, options: Options, other_than: str | None = None) -> Report:
    """Its report, leading on to the knob that most likely sets its peak."""
    report, argv = trials.conclude(ran), trials.first.job.argv
    written = (Knob(knob=knob, value=each.value, meaning=each.label) for knob, each in _written(trials).items())
    report = replace(report, knobs=(*report.knobs, *written))
    proposed = [each.change.knob for finding in report.findings for each in finding.advice if each.change]
    known = {knob.knob: knob for knob in report.knobs if knob.value and knob.knob != other_than}
    likely = [name for name in proposed if name in known] + [name for name in known if "batch" in name.lower()]
    words = secrets.in_words([*options.flags(), *argv])
    command = shlex.join(["whyoom", "fit", "--vary", likely[0], *words]) if likely else None
    return replace(report, fit=Fit(), next_command=command)


def _fixed_load(report: Report) -> float:
    """The model's state and the context, which few knobs move."""
    loads = [
        (roles.weights + roles.gradients + roles.optimizer + sum(each.outside or 0 for each in device.processes))
        / device.capacity
        for device in report.devices
        if (roles := device.by_role) and device.capacity
    ]
    return max(loads, default=0)


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() else None
