"""The runs of one search, which `fix`, `fit` and `--verify` share. Each is of the job after some changes."""

import dataclasses
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from whyoom.analysis.assemble import Analysis
from whyoom.cli.workflows import explain, outputs
from whyoom.cli.workflows.options import Options
from whyoom.cli.workflows.retries import Retries
from whyoom.cli.workflows.running import Result
from whyoom.core.capture.events import Accumulated
from whyoom.core.units import format_size
from whyoom.fixing import advice
from whyoom.fixing.job import Job
from whyoom.fixing.levers import accumulation
from whyoom.fixing.planning import Plan
from whyoom.fixing.scene import Scene
from whyoom.report import Report
from whyoom.report.terminal import printable


class Ran(NamedTuple):
    job: Job
    analysis: Analysis
    report: Report
    capture: str

    @property
    def is_short(self) -> bool:
        return self.analysis.is_short

    @property
    def needed(self) -> int | None:
        """On the card that needs most."""
        return max((device.needed for device in self.report.devices if device.needed is not None), default=None)

    @property
    def load(self) -> float:
        """The need as a share of the room, where that is most."""
        report = self.report
        loads = [
            (device.needed + (device.uncertainty or 0)) / min(device.capacity, report.budget or math.inf)
            for device in report.devices
            if device.needed is not None and device.capacity
        ]
        if report.host.capacity and report.host.peak:
            loads.append(report.host.peak / report.host.capacity)
        return max(loads, default=math.inf)

    @property
    def outcome(self) -> str:
        return self.report.verdict + (f", needs {format_size(self.needed)}" if self.needed else "")


class Trials:
    """Begins with a run of the job as it stands. `once` is `simulate.once`, and `how` is for that first run."""

    def __init__(self, argv: list[str], options: Options, once: Callable[..., Result], **how: Any) -> None:
        shared = {field.name: getattr(options, field.name) for field in dataclasses.fields(Options)}
        self._asked, self._once = replace(Options(**shared), verify=False), once
        self._folder = tempfile.TemporaryDirectory(prefix="whyoom-")
        self._runs: list[Ran] = []
        self._retries = Retries()
        self._shown: dict[str, Accumulated] = {}  # by the knob that counts the batches
        self.interrupted = False
        self.first = self._simulate(Job(tuple(argv), os.getcwd()), self._retries, **how)

    def __enter__(self) -> "Trials":
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def __len__(self) -> int:
        return len(self._runs)

    def scene(self, ran: Ran) -> Scene:
        return Scene(ran.analysis, ran.job, self._shown)

    def run(self, job: Job, **how: Any) -> Ran:
        known = next((each for each in self._runs if each.job == job), None)
        return known or self._simulate(job, self._retries.for_a_trial(), quiet=True, **how)

    def probe(self, base: Ran, plan: Plan) -> bool:
        """Find out whether its accumulation keeps results. False if it has none, or that is known already."""
        lever = next((each for each in plan.steps if each.probe), None)
        if lever is None or lever.probe is None or self.interrupted:
            return False
        announce(f"run {len(self) + 1}: following one step, to see whether accumulating keeps results")
        job, primes = base.job.after(lever.probe.spelling), lever.probe.primes
        ran = self._simulate(job, Retries(most=0), quiet=True, accumulates=primes)
        self._shown[lever.knob] = accumulation.shown_by(ran.analysis)
        return True

    def refutes(self, base: Ran, plan: Plan, ran: Ran) -> bool:
        """Whether the changed job has shown that its accumulation does not keep results after all."""
        knobs = [each.knob for each in plan.steps if each.knob in self._shown and not each.changes_results]
        why = accumulation.difference(base.analysis, ran.analysis) if knobs else None
        self._shown.update({knob: self._shown[knob]._replace(objection=why) for knob in knobs if why})
        return bool(why)

    def failure(self, base: Ran, plan: Plan, ran: Ran) -> str | None:
        """Why a change is of no use, whatever the job then needs."""
        if ran.report.ending == "crashed" and not _crashes(ran) == _crashes(self.first) != []:
            said = (doubt.text for doubt in ran.report.doubts if doubt.kind in ("crash", "refused"))
            return next(said, "The job did not run to its end.")
        if _trains(base) and not (_trains(ran) or ran.is_short):
            return "The job no longer trains."
        if _uses_card(base) and not _uses_card(ran):
            return "The model no longer runs on the GPU."
        lost = sorted(_trained(base) - _trained(ran)) if any(lever.cuts_graph for lever in plan.steps) else []
        return f"`{lost[0]}` no longer gets a gradient." if lost else None

    def conclude(self, ran: Ran, *, advised: bool = True) -> Report:
        """Its report, as the search's. Its capture is the one that `-o` keeps."""
        report = advice.advised(ran.analysis, ran.job, self._shown) if advised else ran.report
        if self._asked.output is not None:
            shutil.copyfile(ran.capture, self._asked.output)
        if report.charts is None and outputs.need_charts(self._asked.html):
            report = replace(report, charts=explain.read(ran.capture, charts=True).charts)
        return report

    def _simulate(self, job: Job, retries: Retries, *, quiet: bool = False, **how: Any) -> Ran:
        """The job sees copies in the place of its changed files."""
        capture, kept = os.path.join(self._folder.name, str(len(self))), []

        def keep(analysis: Analysis) -> Report:
            kept.append(analysis)
            return analysis.report

        copies = [(path, f"{capture}-{number}") for number, path in enumerate(job.files)]
        for path, copy in copies:
            with open(copy, "w", encoding="utf-8", newline="") as file:
                file.write(job.files[path])
            os.chmod(copy, os.stat(path).st_mode)
        options = replace(
            self._asked,
            output=capture,
            set=[*map(str, self._asked.changes()), *(f"{knob}={value}" for knob, value in job.overrides.items())],
            allow_writes=self._asked.allow_writes and not self._runs,
            full=self._asked.full or "accumulates" in how,
        )
        exported = [*job.environment.items(), *[("PYTHONWARNINGS", "ignore")] * quiet]  # the first run has shown them
        how = {"checks_slices": True, "exported": exported, "patched": copies, "retries": retries} | how
        report, self.interrupted = self._once(list(job.argv), options, quiet=quiet, advise=keep, **how)
        self._runs.append(Ran(job, kept[-1], report, capture))
        return self._runs[-1]


def _crashes(ran: Ran) -> list[str]:
    """Without their lines, which a patch moves."""
    texts = (doubt.text for doubt in ran.report.doubts if doubt.kind in ("crash", "refused"))
    return ["".join(filter(str.isalpha, text)) for text in texts]


def _trains(ran: Ran) -> bool:
    return any("backward" in process.spans for process in ran.analysis.timeline.processes)


def _uses_card(ran: Ran) -> bool:
    return any(request.site.module for run in ran.analysis.runs for request in run.requests)


def _trained(ran: Ran) -> set[str]:
    tags = (tag for track in ran.analysis.timeline.tracks for tag in track.tags.values())
    return {tag.name for tag in tags if tag.role == "gradients" and tag.name}


def announce(text: str) -> None:
    print(f"whyoom: {printable(text)}", file=sys.stderr, flush=True)
