"""From two captures to what changed between them."""

import os
from dataclasses import replace

from whyoom.analysis import comparison
from whyoom.cli.workflows.explain import read
from whyoom.cli.workflows.options import FilePath
from whyoom.core.errors import WhyoomError
from whyoom.report import Report


def compare(before: FilePath, after: FilePath, *, charts: bool = False) -> Report:
    earlier, later = _report(before, charts), _report(after, charts)
    if earlier.charts and later.charts:
        later = replace(later, charts=replace(later.charts, command=None, earlier=earlier.charts.cards))
    return comparison.compare(earlier, later, (os.fspath(before), os.fspath(after)))


def _report(path: FilePath, charts: bool) -> Report:
    report = read(path, charts=charts)
    if report.source == "log":
        raise WhyoomError(
            f"{os.fspath(path)} is a log, which does not show what memory is for. Give a capture kept with -o, "
            "or a PyTorch snapshot."
        )
    return report
