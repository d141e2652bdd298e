"""A report's advice: the plans that `fix` would try, each of which closes the gap on paper."""

import copy
import os
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import replace

from whyoom.analysis.assemble import Analysis
from whyoom.core import secrets
from whyoom.core.capture.events import Accumulated
from whyoom.fixing import planning
from whyoom.fixing.job import Export, Flag, Job, Recompute
from whyoom.fixing.levers import offer
from whyoom.fixing.paper import Effect
from whyoom.fixing.planning import Plan
from whyoom.fixing.scene import Scene
from whyoom.report import Advice, Report

_OF_EACH_SORT = 2
_LINES_SHOWN = 4
_SHARDED = re.compile("FSDP|FullySharded")
# A cause has general advice for when no plan is found. That of these causes is no part of any plan, and so stays.
_NOT_THE_JOBS_TENSORS = ("other-processes", "outside-allocator", "kernel-stack", "memory-cap", "worker-contexts")


def advised(
    analysis: Analysis, job: Job | None = None, accumulations: Mapping[str, Accumulated] | None = None
) -> Report:
    report, header = analysis.report, analysis.timeline.header
    if not (analysis.is_short and report.findings):
        return report
    try:
        scene = Scene(analysis, job or Job(tuple(header.argv), header.cwd), accumulations)
        return offering(report, [worded(scene, plan) for plan in choices(scene)])
    except Exception as error:  # the verdict, which may have taken minutes, must not be lost with the advice
        if os.environ.get("WHYOOM_DEBUG"):
            raise
        note = f"The advice is general: whyoom failed to fit it to this job ({error!r}). WHYOOM_DEBUG=1 shows where."
        return replace(report, notes=(note, *report.notes))


def choices(scene: Scene) -> list[Plan]:
    """The best that keep results, and the best that do not. No lever is in two."""
    chosen: list[Plan] = []
    for plan in planning.ranked(scene.paper, scene.job, offer.of(scene)):
        alike = [each for each in chosen if each.changes_results == plan.changes_results]
        if plan.load <= 1 and len(alike) < _OF_EACH_SORT and not any(_repeats(plan, each) for each in chosen):
            chosen.append(plan)
    return chosen


def with_more_ram(scene: Scene) -> tuple[Plan, int] | None:
    """What would keep results if the host had room, and the memory that it would need."""
    keeping = [lever for lever in offer.of(scene) if not lever.changes_results]
    roomy = copy.copy(scene.paper)
    roomy.host_room, roomy.judges_host = sys.maxsize, False
    for plan in planning.ranked(roomy, scene.job, keeping)[:1]:
        need = round(scene.paper.host_need(plan.effects))
        if need > max(scene.paper.host_room, scene.paper.host.need):
            return plan, need
    return None


def cards_needed(scene: Scene) -> int | None:
    """For a job whose ranks each hold a share of the model's state."""
    world = scene.ranks
    if world < 2 or not (scene.calls("fully_shard") or any(_SHARDED.match(each.type) for each in scene.modules)):
        return None

    def fits_on(times: int) -> bool:
        return max(scene.paper.loads([Effect(lambda part: 1 / times if part.state else 1)])) <= 1

    return next((world * 2**power for power in range(1, 8) if fits_on(2**power)), None)


def _repeats(plan: Plan, other: Plan) -> bool:
    def kinds(each: Plan) -> set[str]:
        knobs = (lever.knob.removeprefix("edit:") for lever in each.steps)
        return {knob.partition(":")[0] if knob.startswith(("chunk:", "checkpoint:")) else knob for knob in knobs}

    return not kinds(plan).isdisjoint(kinds(other))


def worded(scene: Scene, plan: Plan) -> Advice:
    flags = [part for part in plan.spelling if isinstance(part, Flag)]
    words = [f"{name}{'=' if joined or name[0] != '-' else ' '}{value}".rstrip(" =") for name, value, joined in flags]
    if any(isinstance(part, Recompute) for part in plan.spelling):
        words = ["python", shlex.join(secrets.in_words(scene.job.after(plan.spelling).argv))]
    lines = [f"export {part.name}={shlex.quote(part.value)}" for part in plan.spelling if isinstance(part, Export)]
    lines += [" ".join(words)] * bool(words) + list(scene.job.new_lines(plan.spelling))
    lines = [line for line in lines if line not in ("import whyoom", "import torch")]
    change, *others = plan.changes
    return Advice(
        text=" ".join(each.text for each in plan.changes),
        changes_results=plan.changes_results,
        results_checked=plan.is_checked and all(lever.risk < 3 for lever in plan.steps),
        in_distribution=any(each.in_distribution for each in plan.changes),
        code="\n".join(lines[:_LINES_SHOWN] + ["..."] * bool(lines[_LINES_SHOWN:])) or None,
        change=None if others or change.kind == "edit" or len(flags) > 1 else change,
    )


def offering(report: Report, advice: list[Advice]) -> Report:
    if not advice:
        return report
    main, *rest = (
        each if each.cause in _NOT_THE_JOBS_TENSORS else replace(each, advice=()) for each in report.findings
    )
    return replace(
        report,
        findings=(replace(main, advice=(*(each for each in main.advice if not each.changes_results), *advice)), *rest),
    )
