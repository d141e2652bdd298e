"""Runs each piece of advice as a changed job, and keeps those that help."""

from collections.abc import Callable
from dataclasses import replace

from whyoom.cli.workflows.options import Options
from whyoom.cli.workflows.running import Result
from whyoom.cli.workflows.trials import Ran, Trials, announce
from whyoom.core.units import format_size
from whyoom.fixing import advice
from whyoom.report import Advice

_LEAST_GAIN = 0.05  # for a change that still does not fit to count as help


def run(argv: list[str], options: Options, once: Callable[..., Result]) -> Result:
    with Trials(argv, options, once) as trials:
        report = trials.conclude(trials.first, advised=False)
        if trials.first.is_short and report.findings and not trials.interrupted:
            kept, notes = _checked(trials)
            report = replace(advice.offering(report, kept), notes=(*notes, *report.notes))
        return Result(report, trials.interrupted)


def _checked(trials: Trials) -> tuple[list[Advice], list[str]]:
    """What holds, and notes on the rest. It starts over when it learns what accumulating does; no run is made twice."""
    first = trials.first
    plans = advice.choices(scene := trials.scene(first))
    kept: list[Advice] = []
    notes = [] if plans else ["None of the advice could be spelled as a change to this job, so none was checked."]
    for number, plan in enumerate(plans, 1):
        if trials.probe(first, plan):
            return _checked(trials)
        worded = advice.worded(scene, plan)
        if not trials.interrupted:
            announce(f"checking {number} of {len(plans)}: {worded.text}")
            after = trials.run(first.job.after(plan.spelling))
        if trials.interrupted:
            kept.append(worded)
        elif why := trials.failure(first, plan, after) or _objection(first, after):
            notes.append(f"Tried and dropped: {worded.text} {why}")
        elif trials.refutes(first, plan, after):
            return _checked(trials)
        else:
            peak, verdict = _need(after, first), after.report.verdict
            kept.append(replace(worded, verified_peak=peak, verified_verdict=verdict, results_checked=plan.is_checked))
    return kept, notes


def _objection(before: Ran, after: Ran) -> str | None:
    if after.report.verdict in ("fits", "tight") and before.report.verdict == "oom":
        return None
    old, new = _need(before, before), _need(after, before)
    if old is None or new is None or new > old * (1 - _LEAST_GAIN):
        return f"The job still needs {format_size(new)}." if new else "It does not help."
    return None


def _need(ran: Ran, original: Ran) -> int | None:
    """Of the memory that ran out."""
    oom = original.report.oom
    return ran.report.host.peak if oom and oom.device == "host" else ran.needed
