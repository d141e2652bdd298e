"""What `fit`, `fix` and `--verify` share: further runs of a job, with changes."""

import dataclasses
import math
import os
import sys
import tempfile
from collections.abc import Callable
from typing import NamedTuple

from whyoom.analysis.assemble import Analysis
from whyoom.cli.workflows.options import FilePath, Options
from whyoom.cli.workflows.running import Result
from whyoom.core.changes import Change
from whyoom.fixing.job import Job
from whyoom.report import Report
from whyoom.report.terminal import printable


class Ran(NamedTuple):
    job: Job
    analysis: Analysis
    report: Report
    interrupted: bool


def run(job: Job, options: Options, once: Callable[..., Result], *, quiet: bool = True) -> Ran:
    """The job sees copies in the place of its changed files. `once` is `simulate.once`."""
    kept: list[Analysis] = []

    def keep(analysis: Analysis) -> Report:
        kept.append(analysis)
        return analysis.report

    with tempfile.TemporaryDirectory(prefix="whyoom-") as folder:
        copies = [(path, os.path.join(folder, str(number))) for number, path in enumerate(job.files)]
        for path, copy in copies:
            with open(copy, "w", encoding="utf-8", newline="") as file:
                file.write(job.files[path])
            os.chmod(copy, os.stat(path).st_mode)
        # The first run has shown the warnings.
        exported = [*job.environment.items(), *[("PYTHONWARNINGS", "ignore")] * quiet]
        report, interrupted = once(
            list(job.argv), options, quiet=quiet, advise=keep, patched=copies, exported=exported, checks_slices=True
        )
    return Ran(job, kept[0], report, interrupted)


def changed(options: Options, change: Change, output: FilePath | None = None) -> Options:
    every = [str(each) for each in (*options.changes(), change)]
    return dataclasses.replace(options, set=every, verify=False, output=output)


def needed(report: Report) -> int | None:
    """On the card that needs most."""
    return max((device.needed for device in report.devices if device.needed is not None), default=None)


def load(report: Report) -> float:
    """The need as a share of the room, where that is most."""
    loads = [
        (device.needed + (device.uncertainty or 0)) / min(device.capacity, report.budget or math.inf)
        for device in report.devices
        if device.needed is not None and device.capacity
    ]
    if report.host.capacity and report.host.peak:
        loads.append(report.host.peak / report.host.capacity)
    return max(loads, default=math.inf)


def failure(before: Report, after: Report) -> str | None:
    """Why a changed job did not run as far as it did before."""
    if after.ending != "crashed" or _crashes(after) == _crashes(before) != []:
        return None
    return next(
        (doubt.text for doubt in after.doubts if doubt.kind in ("crash", "refused")), "The job did not run to its end."
    )


def _crashes(report: Report) -> list[str]:
    """Without their lines, which a patch moves."""
    return ["".join(filter(str.isalpha, doubt.text)) for doubt in report.doubts if doubt.kind in ("crash", "refused")]


def announce(text: str) -> None:
    print(f"whyoom: {printable(text)}", file=sys.stderr, flush=True)
