"""Judges each run against the job's right answer, and prints the results as Markdown."""

import json
import statistics
from dataclasses import dataclass

from catalog import Job
from measuring import Cost

GIB = 2**30
COLUMNS = {
    "Job": 22,
    "Card": 12,
    "Right answer, GiB": 20,
    "Answer": 18,
    "Need, GiB": 9,
    "Right?": 10,
    "CPU s": 5,
    "First step, CPU s": 17,
    "RAM, GiB": 8,
}


@dataclass
class Result:
    job: Job
    cost: Cost
    answer: str
    need: float | None = None
    right: str = "no"


def judge(job, mode, cost, report_file):
    if cost.capped:
        return Result(job, cost, f"none: {cost.capped}")
    if mode == "cpu":
        ran = cost.status == 0 and cost.first_step is not None
        return Result(job, cost, f"exit {cost.status}", right="yes" if ran else "no")
    try:
        report = json.loads(report_file.read_text())
    except (OSError, ValueError):
        return Result(job, cost, f"none: exit {cost.status}")
    if mode == "fix":
        fix = report.get("fix") or {}
        changes = "; ".join(f"{change['knob']}={change['value']}" for change in fix.get("changes") or ())
        found = cost.status == 0 and changes
        need = fix["needed"] / GIB if found else None
        return Result(job, cost, changes if found else f"no fix: {report['verdict']}", need, "yes" if found else "no")
    needs = [device["needed"] / GIB for device in report["devices"] if device["needed"] is not None]
    answer = report["verdict"] + ("" if report["ending"] in ("finished", "stopped") else f", {report['ending']}")
    result = Result(job, cost, answer, max(needs, default=None))
    if report["verdict"] == job.verdict:
        result.right = "yes" if needs and job.need[0] <= result.need <= job.need[1] else "not need"
    elif report["verdict"] in ("fits", "tight") and job.verdict == "oom":
        result.right = "WRONG FIT"
    return result


def line(cells):
    return "| " + " | ".join(cell.ljust(width) for cell, width in zip(cells, COLUMNS.values(), strict=True)) + " |"


def head():
    return f"{line(COLUMNS)}\n{line('-' * width for width in COLUMNS.values())}"


def expected(job):
    return f"{job.verdict}{' late' if job.late else ''}, {job.need[0]:g}-{job.need[1]:g}"


def row(result):
    job, cost = result.job, result.cost
    need = "" if result.need is None else f"{result.need:.2f}"
    first = "" if cost.first_step is None else f"{cost.first_step:.0f}"
    figures = [f"{cost.seconds:.0f}", first, f"{cost.ram / GIB:.1f}"]
    return line([job.name, job.gpu, expected(job), result.answer, need, result.right, *figures])


def summary(results):
    costs = [result.cost for result in results]
    seconds = [cost.seconds for cost in costs]
    ratios = [cost.seconds / cost.first_step for cost in costs if cost.first_step]
    text = f"Right: {sum(result.right == 'yes' for result in results)} of {len(results)}."
    text += f' Wrong "fits": {sum(result.right == "WRONG FIT" for result in results)}.'
    text += f" Stopped at a cap: {sum(bool(cost.capped) for cost in costs)}."
    text += f" Processor time: median {statistics.median(seconds):.0f} s, worst {max(seconds):.0f} s."
    if ratios:
        text += f" At the median, {statistics.median(ratios):.1f} times that of the first step."
    return text
