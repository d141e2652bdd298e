"""From a job that does not fit to a change that was run, and does."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from whyoom.cli.workflows import outputs, running, simulate
from whyoom.cli.workflows.options import FilePath, Options, keywords_of
from whyoom.cli.workflows.running import Result
from whyoom.cli.workflows.trials import Ran, Trials, announce
from whyoom.core import secrets
from whyoom.core.changes import Change
from whyoom.core.errors import WhyoomError
from whyoom.fixing import advice, planning
from whyoom.fixing.levers import Lever, offer
from whyoom.fixing.planning import Plan
from whyoom.fixing.scene import Scene
from whyoom.fixing.search import MOST_RUNS
from whyoom.launch import commands
from whyoom.report import Report
from whyoom.report.fix import INTERRUPTED, Attempt, Fix

_PROGRESS = 0.97  # of the need, below which a run that still fails is built on
_ROOMY = 0.65  # of the card, below which less recomputing is worth one more run
_FULL = 0.985  # of the card, that a change to results is eased for once a run has corrected the paper


@dataclass(frozen=True, kw_only=True)
class FixOptions(Options):
    patch: FilePath | None = None
    keep_results: bool = False


@keywords_of(FixOptions)
def fix(argv: list[str], options: Options) -> Report:
    """Find the cheapest change that makes a job fit, and check it in a further simulation. No file is edited.

    Takes the arguments of `simulate`. `patch` is a file for the change as a unified diff, and `keep_results=True` rules
    out changes that alter what is learned. The report is of the changed job, and its `fix` holds the change.
    """
    assert isinstance(options, FixOptions)
    report, interrupted = run(argv, options)
    if interrupted:
        raise KeyboardInterrupt
    outputs.write_report(report, json=options.json, html=options.html)
    return report


def run(argv: list[str], options: FixOptions) -> Result:
    if options.allow_writes:
        raise WhyoomError("fix runs the job several times and never changes your files. Leave out --allow-writes.")
    running.check(argv, options)
    files = {"capture": options.output, "json": options.json, "html": options.html, "patch": options.patch}
    outputs.check(**files, force=options.force, inputs=commands.own_files(argv))
    with Trials(argv, options, simulate.once, quiet=options.patch == outputs.STDOUT) as trials:
        search = _Search(trials, options)
        search.run()
        report = search.report()
    if options.patch is not None and report.fix:
        _write(options.patch, report.fix.patch)
    return Result(report, trials.interrupted)


def _write(path: FilePath, patch: str) -> None:
    """Byte for byte, since the line ends are part of it."""
    data = patch.encode("utf-8", "surrogateescape")
    if path == outputs.STDOUT:
        sys.stdout.buffer.write(data)
        return
    try:
        with open(path, "wb") as file:
            file.write(data)
    except OSError as error:
        raise outputs.cannot_write(path, error) from None


class _State(NamedTuple):
    """A run, with the changes that led to it."""

    ran: Ran
    changes: tuple[Change, ...] = ()
    levers: tuple[Lever, ...] = ()


class _Search:
    """Plans from the latest run that helped. A run shows how far off the paper was, or a peak that the last one hid."""

    def __init__(self, trials: Trials, options: FixOptions) -> None:
        self._trials, self._asked = trials, options
        self._tried: list[Attempt] = []
        self._dropped: set[str] = set()  # knobs
        self._held_back: tuple[Change, ...] = ()
        self._best = _State(trials.first)

    def run(self) -> None:
        while self._best.ran.is_short and self._can_run:
            scene = self._trials.scene(self._best.ran)
            if (plan := self._choose(scene)) is None:
                return
            if not self._trials.probe(self._best.ran, plan):
                self._follow(self._best, scene, plan)

    @property
    def _can_run(self) -> bool:
        return len(self._trials) < MOST_RUNS and not self._trials.interrupted

    def _choose(self, scene: Scene) -> Plan | None:
        left = [each for each in offer.of(scene) if each.knob not in self._dropped and (each.checked or each.probe)]
        plans = planning.ranked(scene.paper, scene.job, left)
        if plans and not (self._asked.keep_results and plans[0].changes_results):
            return plans[0]
        self._held_back = tuple(plans[0].changes) if plans else ()
        allowed = [lever for lever in left if not (self._asked.keep_results and lever.changes_results)]
        return planning.nearest(scene.paper, scene.job, allowed)

    def _follow(self, base: _State, scene: Scene, plan: Plan) -> None:
        state = self._try(base, plan)
        if state and self._trials.refutes(base.ran, plan, state.ran):
            self._tried.pop()  # it is planned again, as a change to results
        elif state and (not state.ran.is_short or _has_helped(base.ran, state.ran)):
            self._best = state
            self._tune(base, scene, plan)
        else:
            self._dropped.add(max(plan.steps, key=lambda lever: (lever.risk, plan.steps[lever].cost)).knob)

    def _tune(self, base: _State, scene: Scene, plan: Plan) -> None:
        """Close in on the mildest steps that fit, by lines through what the paper said and what the runs did."""
        paper, levers = scene.paper, list(plan.steps)
        points = [(max(paper.loads([])), base.ran.load), (plan.load, self._best.ran.load)]
        failed, fitted = (plan.cost, float("inf")) if self._best.ran.is_short else (0.0, plan.cost)
        is_costly = scene.trains and any("checkpoint" in each.knob for each in plan.steps)
        while self._can_run:
            ran = self._best.ran
            if not (ran.is_short or plan.changes_results or (is_costly and ran.load < _ROOMY)):
                return
            again = planning.tuned(paper, levers, _through(points), _FULL if plan.changes_results else None)
            if not failed < again.cost < fitted or again.load > 1 or not (other := self._try(base, again)):
                return
            points.append((max(paper.loads(again.effects)), other.ran.load))
            failed, fitted = (again.cost, fitted) if other.ran.is_short else (failed, again.cost)
            if not other.ran.is_short or (ran.is_short and other.ran.load < _PROGRESS * ran.load):
                self._best = other
            elif ran.is_short:
                return

    def _try(self, base: _State, plan: Plan) -> _State | None:
        """None if the changes are of no use, whatever the job then needs."""
        trials, number = self._trials, len(self._trials) + 1
        announce(f"run {number}: {' '.join(change.text for change in plan.changes)}")
        changes = tuple({change.knob: change for change in (*base.changes, *plan.changes)}.values())
        ran = trials.run(base.ran.job.after(plan.spelling))
        if trials.interrupted:
            self._tried.append(Attempt(changes=changes, verdict="unknown", dropped=INTERRUPTED))
            return None
        dropped = trials.failure(base.ran, plan, ran)
        self._tried.append(_attempt(ran, changes, dropped))
        announce(f"run {number}: {dropped or ran.outcome}")
        return None if dropped else _State(ran, changes, (*base.levers, *plan.steps))

    def report(self) -> Report:
        trials, first, best, asked = self._trials, self._trials.first, self._best, self._asked
        failed = best.ran.is_short
        job, changes = (first.job, ()) if failed else (best.ran.job, best.changes)
        report = trials.conclude(best.ran, advised=failed)
        changes_results = any(change.changes_results for change in changes)
        scene = trials.scene(first) if first.is_short else None
        ruled_out = advice.with_more_ram(scene) if scene and (failed or changes_results) else None
        ratios = None if failed else _ratios(first, best)
        found = Fix(
            needed=None if failed else best.ran.needed,
            changes_results=changes_results,
            extra_work=round(ratios[1], 3) if ratios else 1.0,
            extra_time=round(ratios[0], 3) if ratios else None,
            command=tuple(secrets.in_words(job.argv)),
            environment=dict(job.environment),
            changes=changes,
            tried=tuple(self._tried),
            runs=len(trials),
            before=_attempt(first, (), None),
            cause=first.report.findings[0].cause if first.is_short and first.report.findings else None,
            patch=job.diff(),
            patch_file=None if asked.patch in (None, outputs.STDOUT) else os.fspath(asked.patch),
            is_new_command=job.argv != first.job.argv or bool(job.environment),
            smallest_card=first.analysis.smallest_card,
            cards=advice.cards_needed(scene) if scene else None,
            held_back=self._held_back if failed else (),
            short_of_ram=tuple(ruled_out[0].changes) if ruled_out else (),
            ram_needed=ruled_out[1] if ruled_out else None,
        )
        return replace(report, fix=found, next_command=None if failed else report.next_command)


def _ratios(first: Ran, best: _State) -> tuple[float, float] | None:
    """Of time and of arithmetic, for the same samples. Those are counted by the forward passes' results."""
    before, after = first.analysis.timing, best.ran.analysis.timing
    batches = [lever for lever in best.levers if any(claim.startswith("batch:") for claim in lever.claims)]
    is_whole = before.is_whole and after.is_whole
    if any(lever.changes_results and lever not in batches for lever in best.levers):  # a sample may be smaller
        return after.against(before, by_samples=False) if is_whole and not batches else None
    return after.against(before, by_samples=bool(batches) or not is_whole)


def _through(points: list[tuple[float, float]]) -> Callable[[float], float]:
    """The line through the two that are nearest to a full card, one on each side if there is one."""
    ordered = sorted(points, key=lambda point: abs(point[1] - 1))
    (x, y), *rest = ordered
    other_x, other_y = next((each for each in rest if (each[1] > 1) != (y > 1)), rest[0])
    slope = (other_y - y) / (other_x - x) if other_x != x else 0
    return (lambda load: y + (load - x) * slope) if 0 < slope < float("inf") else lambda load: load * y / x


def _attempt(ran: Ran, changes: tuple[Change, ...], dropped: str | None) -> Attempt:
    verdict = "oom" if ran.report.over_budget else ran.report.verdict
    return Attempt(changes=changes, verdict=verdict, needed=ran.needed, host=ran.report.host.peak, dropped=dropped)


def _has_helped(before: Ran, after: Ran) -> bool:
    """Also when the card and the host were both short and one is mended, or when the job now gets further."""
    old, new = before.report, after.report
    pairs = [(before.needed, after.needed), (old.host.peak, new.host.peak if old.host.capacity else None)]
    further = after.load > before.load and old.oom and new.oom and old.oom.phase != new.oom.phase
    return bool(further) or any(one and other and other < _PROGRESS * one for one, other in pairs)
