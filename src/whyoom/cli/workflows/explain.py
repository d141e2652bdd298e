"""From a file, a pipe or an exception to a report. Each kind of input imports only what it needs."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from whyoom import importers
from whyoom.cli.workflows import outputs
from whyoom.cli.workflows.options import FilePath, Size, size_of
from whyoom.core import inputs
from whyoom.core.errors import WhyoomError
from whyoom.report import Report

if TYPE_CHECKING:
    from whyoom.analysis.assemble import Analysis
    from whyoom.importers.logs import Log

STDIN = "-"
Advisor = Callable[["Analysis"], Report]


def explain(
    path: FilePath | BaseException, *, budget: Size | None = None, html: FilePath | None = None, force: bool = False
) -> Report:
    """Report on an error message or a log, a PyTorch snapshot, or a capture that was kept with `-o` or `output=`.

    `path` may also be `-` for standard input, or an exception that was caught. `budget` is for captures. Raises
    WhyoomError if the input cannot be read, or is text with no out-of-memory error in it. `html` is a file
    for the report as a page, which replaces an existing one only with `force`.
    """
    outputs.check(html=html, force=force, inputs=[] if isinstance(path, BaseException) else [path])
    report = read(path, budget=budget, charts=outputs.need_charts(html))
    outputs.write_report(report, html=html)
    return report


def read(
    path: FilePath | BaseException, *, budget: Size | None = None, charts: bool = False, advise: Advisor | None = None
) -> Report:
    limit = size_of("budget", budget)
    if isinstance(path, BaseException):
        _no_budget(limit)
        return _of_exception(path)
    with _opened(path) as source:
        kind = importers.kind_of(source)
        if kind == "capture":
            from whyoom.analysis.assemble import examine
            from whyoom.core.capture import reader
            from whyoom.fixing.advice import advised

            return (advise or advised)(examine(reader.read_from(source), budget=limit, charts=charts))
        _no_budget(limit)
        if kind == "snapshot":
            from whyoom.analysis import snapshot
            from whyoom.analysis.charts import of_snapshot
            from whyoom.importers import snapshots

            histories = snapshots.read(source)
            report = snapshot.analyse(histories)
            return of_snapshot(report, histories) if charts else report
        from whyoom.importers import logs

        return _of_log(
            logs.read(source),
            f"{source.name} has no out-of-memory error in it, and is not a whyoom capture or a PyTorch snapshot. Give "
            "the job's error output too (2>&1); for a script, use `whyoom simulate` or `whyoom record`.",
            source.cut_short,
        )


@contextmanager
def _opened(path: FilePath) -> Iterator[inputs.Input]:
    try:
        if path != STDIN:
            with inputs.opened(path) as source:
                yield source
        elif hasattr(sys.stdin, "buffer"):
            yield inputs.Input(sys.stdin.buffer, "Standard input")
        else:
            raise WhyoomError("There is no standard input to read. Give a file.")
    except MemoryError:
        raise WhyoomError(
            f"There is not enough memory to read {path}. Use a larger machine, or a shorter run."
        ) from None


def _no_budget(limit: int | None) -> None:
    if limit is not None:
        raise WhyoomError("--budget needs a capture: a log or a snapshot does not show what a job needs. Leave it out.")


def _of_exception(error: BaseException) -> Report:
    import traceback

    from whyoom.importers import logs

    log = logs.read_text("".join(traceback.format_exception(error)))
    return _of_log(log, f"This {type(error).__name__} is not an out-of-memory error, so raise it again.")


def _of_log(log: "Log", refusal: str, cut_short: bool = False) -> Report:
    from whyoom.analysis import message

    cut = "The gzip stream is cut off, so the end is missing."
    if not log.failures:
        raise WhyoomError(f"{refusal} {cut}" if cut_short else refusal)
    report = message.analyse(log)
    return dataclasses.replace(report, notes=(*report.notes, cut)) if cut_short else report
