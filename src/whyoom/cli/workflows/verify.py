"""Runs each piece of advice as a changed job, and keeps those that help."""

import os
from collections.abc import Callable
from dataclasses import replace

from whyoom.cli.workflows import trials
from whyoom.cli.workflows.options import Options
from whyoom.cli.workflows.running import Result
from whyoom.core.units import format_size
from whyoom.fixing import advice
from whyoom.fixing.job import Job
from whyoom.fixing.scene import Scene
from whyoom.report import Advice, Report

_LEAST_GAIN = 0.05  # for a change that still does not fit to count as help


def run(argv: list[str], options: Options, once: Callable[..., Result]) -> Result:
    job = Job(tuple(argv), os.getcwd())
    first = trials.run(job, options, once, quiet=False)
    report, interrupted = first.report, first.interrupted
    if not (first.analysis.is_short and report.findings) or interrupted:
        return Result(report, interrupted)
    scene = Scene(first.analysis, job)
    plans = advice.choices(scene)
    kept: list[Advice] = []
    notes = [] if plans else ["None of the advice could be spelled as a change to this job, so none was checked."]
    further = replace(options, output=None, allow_writes=False)
    for number, plan in enumerate(plans, 1):
        worded = advice.worded(scene, plan)
        if not interrupted:
            trials.announce(f"checking {number} of {len(plans)}: {worded.text}")
            _, _, after, interrupted = trials.run(job.after(plan.spelling), further, once)
        if interrupted:
            kept.append(worded)
        elif why := _objection(report, after):
            notes.append(f"Tried and dropped: {worded.text} {why}")
        else:
            kept.append(replace(worded, verified_peak=_need(after, report), verified_verdict=after.verdict))
    return Result(replace(advice.offering(report, kept), notes=(*notes, *report.notes)), interrupted)


def _objection(before: Report, after: Report) -> str | None:
    if failure := trials.failure(before, after):
        return failure
    if after.verdict in ("fits", "tight") and before.verdict == "oom":
        return None
    old, new = _need(before, before), _need(after, before)
    if old is None or new is None or new > old * (1 - _LEAST_GAIN):
        return f"The job still needs {format_size(new)}." if new else "It does not help."
    return None


def _need(report: Report, original: Report) -> int | None:
    """Of the memory that ran out."""
    return report.host.peak if original.oom and original.oom.device == "host" else trials.needed(report)
