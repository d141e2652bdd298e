"""`with whyoom.record():`, in which one process is both the launcher and the job. So this stands above both sides."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from whyoom.cli.workflows import outputs, running
from whyoom.cli.workflows import record as recorded
from whyoom.cli.workflows.options import FilePath, Options, Size
from whyoom.core.errors import WhyoomError
from whyoom.core.settings import VARIABLE

if TYPE_CHECKING:
    from whyoom.report import Report


class Recorded:
    """What `with whyoom.record() as run:` gives."""

    def __init__(self) -> None:
        self._report: Report | None = None

    @property
    def report(self) -> "Report":
        if self._report is None:
            raise WhyoomError("There is no report yet. Read `report` after the `with` block.")
        return self._report


@contextlib.contextmanager
def record(
    *,
    budget: Size | None = None,
    output: FilePath | None = None,
    json: FilePath | None = None,
    html: FilePath | None = None,
    force: bool = False,
) -> Iterator[Recorded]:
    """Record the GPU memory of the code in the `with` block, and of the Python processes that it starts.

    Afterwards, `report` of the result is the report, also when the block raised. If it ran out of memory, the report is
    printed to standard error too. The keywords are options of `whyoom record`. Raises WhyoomError if there is no GPU.
    """
    options, result = Options(budget=budget, output=output, json=json, html=html, force=force), Recorded()
    if VARIABLE in os.environ:
        from whyoom.report import Report

        result._report = Report(verdict="unknown", reason="This block is part of a run that whyoom reports on whole.")
        yield result
        return
    outputs.check(capture=output, json=json, html=html, force=force)
    header, uuids = recorded.header(sys.argv, options)
    from whyoom.runtime.observe.recorder import block  # needs POSIX

    with running.new_capture(header, options, mode="record", uuids=uuids) as settings:
        try:
            with block.recording(settings):
                yield result
        finally:
            result._report = report = running.Reading(settings.capture).report(options)
            if report.verdict == "oom":
                from whyoom.report.terminal import print_report

                print_report(report, sys.stderr)
            outputs.write_report(report, json=json, html=html)
