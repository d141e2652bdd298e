"""From a job that does not fit to a change that was run, and does."""

import dataclasses
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from typing import NamedTuple

from whyoom.cli.workflows import explain, outputs, running, simulate, trials
from whyoom.cli.workflows.options import FilePath, Options, keywords_of
from whyoom.cli.workflows.running import Result
from whyoom.cli.workflows.trials import Ran
from whyoom.core import secrets
from whyoom.core.changes import Change
from whyoom.core.errors import WhyoomError
from whyoom.core.units import format_size
from whyoom.fixing import advice, levers, planning
from whyoom.fixing.job import Job
from whyoom.fixing.levers import offer
from whyoom.fixing.planning import Plan
from whyoom.fixing.scene import Scene
from whyoom.fixing.search import MOST_RUNS
from whyoom.launch import commands
from whyoom.report import Report
from whyoom.report.fix import INTERRUPTED, Attempt, Fix

_PROGRESS = 0.97  # of the need, below which a run that still fails is built on
_ROOMY = 0.65  # of the card, below which a milder change is worth one more run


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
    with tempfile.TemporaryDirectory(prefix="whyoom-") as folder:
        search = _Search(Job(tuple(argv), os.getcwd()), options, folder)
        search.run()
        report = search.report()
    if options.patch is not None and report.fix:
        _write(options.patch, report.fix.patch)
    return Result(report, search.interrupted)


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
    capture: str
    changes: tuple[Change, ...] = ()
    extra_work: float = 1.0

    @property
    def is_short(self) -> bool:
        return self.ran.analysis.is_short

    @property
    def load(self) -> float:
        return trials.load(self.ran.report)


class _Search:
    """Plans from the latest run that helped. A run shows how far off the paper was, or a peak that the last one hid."""

    def __init__(self, job: Job, options: FixOptions, folder: str) -> None:
        self._asked, self._folder = options, folder
        shared = {field.name: getattr(options, field.name) for field in dataclasses.fields(Options)}
        self._options = replace(Options(**shared), verify=False)
        self._tried: list[Attempt] = []
        self._dropped: set[str] = set()  # knobs
        self._held_back: tuple[Change, ...] = ()
        self._runs, self.interrupted = 0, False
        self._first = self._best = _State(*self._simulate(job, quiet=options.patch == outputs.STDOUT))

    def run(self) -> None:
        while self._best.is_short and self._can_run:
            base = self._best
            scene = Scene(base.ran.analysis, base.ran.job)
            offered = offer.of(scene)
            while self._best is base and self._can_run:
                if (plan := self._choose(scene, offered)) is None:
                    return
                self._follow(base, scene, plan)

    @property
    def _can_run(self) -> bool:
        return self._runs < MOST_RUNS and not self.interrupted

    def _choose(self, scene: Scene, offered: list[levers.Lever]) -> Plan | None:
        left = [lever for lever in offered if lever.knob not in self._dropped and lever.checked]
        plans = planning.ranked(scene.paper, scene.job, left)
        if plans and not (self._asked.keep_results and plans[0].changes_results):
            return plans[0]
        self._held_back = tuple(plans[0].changes) if plans else ()
        allowed = [lever for lever in left if not (self._asked.keep_results and lever.changes_results)]
        return planning.nearest(scene.paper, scene.job, allowed)

    def _follow(self, base: _State, scene: Scene, plan: Plan) -> None:
        state = self._try(base, plan)
        if state is None or (state.is_short and not _has_helped(base, state)):
            self._dropped.add(max(plan.steps, key=lambda lever: (lever.risk, plan.steps[lever].cost)).knob)
            return
        self._best = state
        is_costly = any(lever.changes_results or "checkpoint:" in lever.knob for lever in plan.steps)
        if self._can_run and (state.is_short or (is_costly and state.load < _ROOMY)):
            again = planning.tuned(scene.paper, list(plan.steps), error=state.load / plan.load)
            is_stronger = sum(each.cost for each in again.steps.values()) > sum(
                each.cost for each in plan.steps.values()
            )
            if again.changes != plan.changes and again.load <= 1 and is_stronger == state.is_short:
                other = self._try(base, again)
                if other and (not other.is_short or (state.is_short and other.load < _PROGRESS * state.load)):
                    self._best = other

    def _try(self, base: _State, plan: Plan) -> _State | None:
        """None if the changes are of no use, whatever the job then needs."""
        trials.announce(f"run {self._runs + 1}: {' '.join(change.text for change in plan.changes)}")
        changes = tuple({change.knob: change for change in (*base.changes, *plan.changes)}.values())
        ran, capture = self._simulate(base.ran.job.after(plan.spelling), quiet=True)
        if self.interrupted:
            self._tried.append(Attempt(changes=changes, verdict="unknown", dropped=INTERRUPTED))
            return None
        dropped = trials.failure(self._first.ran.report, ran.report)
        if not dropped and _trains(base.ran) and not (_trains(ran) or ran.analysis.is_short):
            dropped = "The job no longer trains."
        if not dropped and any(lever.cuts_graph for lever in plan.steps):
            lost = sorted(_trained(base.ran) - _trained(ran))
            dropped = f"`{lost[0]}` no longer gets a gradient." if lost else None
        self._tried.append(attempt := _attempt(ran.report, changes, dropped))
        need = f", needs {format_size(attempt.needed)}" if attempt.needed else ""
        trials.announce(f"run {self._runs}: {dropped or attempt.verdict + need}")
        return None if dropped else _State(ran, capture, changes, base.extra_work + plan.extra_work - 1)

    def _simulate(self, job: Job, *, quiet: bool) -> tuple[Ran, str]:
        self._runs += 1
        capture = os.path.join(self._folder, str(self._runs))
        ran = trials.run(job, replace(self._options, output=capture), simulate.once, quiet=quiet)
        self.interrupted = ran.interrupted
        return ran, capture

    def report(self) -> Report:
        first, best, asked = self._first.ran, self._best, self._asked
        job, report = first.job if best.is_short else best.ran.job, best.ran.report
        changes = () if best.is_short else best.changes
        if best.is_short:
            report = replace(advice.advised(best.ran.analysis, best.ran.job), next_command=None)
        if asked.output is not None:
            shutil.copyfile(best.capture, asked.output)
        if report.charts is None and outputs.need_charts(asked.html):
            report = replace(report, charts=explain.read(best.capture, charts=True).charts)
        found = Fix(
            needed=None if best.is_short else trials.needed(report),
            changes_results=any(change.changes_results for change in changes),
            extra_work=round(best.extra_work, 3) if changes else 1.0,
            command=tuple(secrets.in_words(job.argv)),
            environment=dict(job.environment),
            changes=changes,
            tried=tuple(self._tried),
            before=_attempt(first.report, (), None),
            cause=first.report.findings[0].cause if self._first.is_short and first.report.findings else None,
            patch=job.diff(),
            patch_file=None if asked.patch in (None, outputs.STDOUT) else os.fspath(asked.patch),
            is_new_command=job.argv != first.job.argv or bool(job.environment),
            smallest_card=first.analysis.smallest_card,
            cards=advice.cards_needed(Scene(first.analysis, first.job)) if self._first.is_short else None,
            held_back=self._held_back if best.is_short else (),
        )
        return replace(report, fix=found)


def _attempt(report: Report, changes: tuple[Change, ...], dropped: str | None) -> Attempt:
    verdict = "oom" if report.over_budget else report.verdict
    return Attempt(
        changes=changes, verdict=verdict, needed=trials.needed(report), host=report.host.peak, dropped=dropped
    )


def _has_helped(before: _State, after: _State) -> bool:
    """Also when the card and the host were both short and one is mended, or when the job now gets further."""
    old, new = before.ran.report, after.ran.report
    pairs = [(trials.needed(old), trials.needed(new)), (old.host.peak, new.host.peak if old.host.capacity else None)]
    further = after.load > before.load and old.oom and new.oom and old.oom.phase != new.oom.phase
    return bool(further) or any(one and other and other < _PROGRESS * one for one, other in pairs)


def _trains(ran: Ran) -> bool:
    return any("backward" in process.spans for process in ran.analysis.timeline.processes)


def _trained(ran: Ran) -> set[str]:
    tags = (tag for track in ran.analysis.timeline.tracks for tag in track.tags.values())
    return {tag.name for tag in tags if tag.role == "gradients" and tag.name}
