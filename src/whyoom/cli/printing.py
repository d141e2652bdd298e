"""Hands a report to the user in the forms that they asked for."""

import sys
from typing import TYPE_CHECKING

from whyoom.cli.workflows import outputs
from whyoom.cli.workflows.options import FilePath, Options
from whyoom.core.errors import INTERRUPTED
from whyoom.report import Report
from whyoom.report.terminal import print_report

if TYPE_CHECKING:
    from whyoom.cli.workflows.running import Result


def conclude(result: "Result", options: Options) -> int:
    """Deliver the report on a job, and give the command's exit status."""
    deliver(result.report, options.json, options.html)
    return INTERRUPTED if result.interrupted else result.report.exit_status


def deliver(report: Report, json: FilePath | None, html: FilePath | None = None) -> None:
    try:
        if outputs.STDOUT not in (json, html):
            print_report(report, sys.stdout)
            sys.stdout.flush()
    finally:  # one form failing must not lose the other
        outputs.write_report(report, json=json, html=html)
