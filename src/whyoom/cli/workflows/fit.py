"""Finds the largest value of a knob that fits, or the smallest where more needs less, in a few simulated runs."""

import math
import os
import shlex
import shutil
import tempfile
from dataclasses import replace

from whyoom.cli.workflows import explain, outputs, running, simulate, trials
from whyoom.cli.workflows.options import Options
from whyoom.cli.workflows.running import Result
from whyoom.core import libraries, secrets
from whyoom.core.changes import Change, flag_value
from whyoom.core.errors import WhyoomError
from whyoom.core.units import format_size
from whyoom.fixing.levers.sizes import is_a_count_of_parts
from whyoom.fixing.search import MOST_RUNS, Point, Reversed, Search, falls, suitable
from whyoom.report import Report
from whyoom.report.fit import Fit, Knob, Trial

_START = 32  # when the script's own value cannot be learned


def run(argv: list[str], knob: str | None, options: Options) -> Result:
    """The report is that of the run with the value found, or else of the smallest that failed."""
    if knob is not None and Change(knob).kind not in ("argument", "env", "arg", "chunk"):
        raise WhyoomError(f"--vary {knob} has no size to vary. Name a knob that takes a number, such as a batch size.")
    running.check(argv, options)
    if knob is None:
        report, interrupted = simulate.once(argv, options)
        return Result(_with_choices(report, argv, options), interrupted)
    with tempfile.TemporaryDirectory(prefix="whyoom-") as folder:
        return _Fitting(argv, knob, options, folder).run()


class _Fitting:
    def __init__(self, argv: list[str], knob: str, options: Options, folder: str) -> None:
        self._argv, self._knob, self._options, self._folder = argv, knob, options, folder
        self._search = (Reversed if is_a_count_of_parts(knob) else Search)(libraries.knob(knob).minimum)
        self._reports: dict[int, Report] = {}
        self._interrupted = False

    def run(self) -> Result:
        # The first run is the script as it stands, which shows the knob's own value.
        as_it_stands = replace(self._options, output=self._capture(None))
        first, self._interrupted = simulate.once(self._argv, as_it_stands, watched=self._knob)
        if first.partial and first.verdict != "oom":
            return self._result(
                first, None, Fit(knob=self._knob, summary="The script did not run, so nothing was varied.")
            )
        seen = next((each for each in first.knobs if each.knob == self._knob), Knob(knob=self._knob))
        own = seen.value or _number(flag_value(self._argv, Change(self._knob).target))
        self._search.maximum = seen.whole
        if own:
            os.rename(self._capture(None), self._capture(own))
            self._note(own, first)
        else:
            self._try(_START)
        while not self._interrupted and (value := self._search.next_value(_fixed_load(first))) is not None:
            self._try(value)
        return self._conclude(seen, first)

    def _try(self, value: int) -> None:
        options = trials.changed(self._options, Change(self._knob, str(value)), self._capture(value))
        report, self._interrupted = simulate.once(self._argv, options, quiet=True)
        if not self._interrupted:
            self._note(value, report)

    def _note(self, value: int, report: Report) -> None:
        load = math.inf if report.partial and report.verdict != "oom" else trials.load(report)
        fits = report.verdict == "fits" and not report.over_budget
        self._reports[value] = report
        self._search.points.append(Point(value, load if fits else max(load, 1.0001), fits))
        if type(self._search) is Search and falls(points := self._search.points):
            self._search = Reversed(self._search.minimum)
            self._search.points = points
        need = trials.needed(report)
        trials.announce(f"{self._knob}={value}: {report.verdict}" + (f", needs {format_size(need)}" if need else ""))
        if (
            report.verdict == "unknown" and not report.partial
        ):  # as with memory outside PyTorch: no value will do better
            self._search.minimum = value

    def _conclude(self, seen: Knob, first: Report) -> Result:
        search, best = self._search, self._search.best
        chosen = best or search.failure
        if chosen is None:
            return self._result(first, None, Fit(knob=self._knob, summary="Interrupted before any value was tried."))
        summary, (fixed, each) = self._summary(seen), self._costs()
        near = best and type(search) is Search and not search.is_flat and suitable(best.value, seen.whole)
        if near and near not in self._reports and len(self._reports) < MOST_RUNS and not self._interrupted:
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
                Trial(value=value, verdict=report.verdict, needed=trials.needed(report), host=report.host.peak)
                for value, report in self._reports.items()
            ),
            summary=summary,
            more_is_less=isinstance(search, Reversed),
            fixed_bytes=fixed,
            bytes_per_unit=each,
            suggested=checked,
            suggested_because=because,
        )
        report = self._reports[chosen.value]
        if best is None or search.is_flat:
            report = _with_choices(report, self._argv, self._options, other_than=self._knob)
        return self._result(report, chosen.value, fit)

    def _summary(self, seen: Knob) -> str:
        search, best, failure = self._search, self._search.best, self._search.failure
        tried = sorted(self._reports)
        if search.is_flat:
            return f"It does not move the peak, which is the same from {tried[0]:,} to {tried[-1]:,}."
        if failure is None:
            if isinstance(search, Reversed):
                return "Nothing that was tried fails."
            if seen.whole and tried[-1] >= seen.whole:
                return f"That is all of {libraries.knob(self._knob).whole}, and more would change nothing."
            return "Nothing that was tried fails, so a larger value may fit too."
        verdict = self._reports[failure.value].verdict
        outcome = {"tight": "is too tight to rely on", "unknown": "gives no verdict"}.get(verdict, "does not fit")
        if best is None:
            return f"Even {failure.value:,} {outcome}."
        return f"{failure.value:,} {outcome}." + ("" if search.is_settled else " Values in between were not tried.")

    def _costs(self) -> tuple[int | None, int | None]:
        pair = self._search.line()
        if pair is None or self._search.is_flat:
            return None, None
        on_host = any((oom := report.oom) is not None and oom.device == "host" for report in self._reports.values())
        first, second = (self._reports[point.value] for point in pair)
        one, other = (first.host.peak, second.host.peak) if on_host else (trials.needed(first), trials.needed(second))
        if one is None or other is None or (each := (other - one) / (pair[1].value - pair[0].value)) <= 0:
            return None, None
        fixed = round(one - each * pair[0].value)
        return fixed if fixed >= 0 else None, round(each)  # a curve or a jump has no fixed part

    def _capture(self, value: int | None) -> str:
        return os.path.join(self._folder, str(value))

    def _result(self, report: Report, value: int | None, fit: Fit) -> Result:
        if self._options.output is not None:
            shutil.copyfile(self._capture(value), self._options.output)
        if report.charts is None and outputs.need_charts(self._options.html):
            report = replace(report, charts=explain.read(self._capture(value), charts=True).charts)
        return Result(replace(report, fit=fit), self._interrupted)


def _with_choices(report: Report, argv: list[str], options: Options, other_than: str | None = None) -> Report:
    """The report, leading on to the knob that most likely sets its peak."""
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
