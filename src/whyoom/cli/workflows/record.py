"""From a script, or a block of code, to a report, on the real GPU."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import whyoom
from whyoom.cli.workflows import outputs, running
from whyoom.cli.workflows.options import FilePath, Options, Size
from whyoom.core.capture.events import Card, Header
from whyoom.core.errors import WhyoomError
from whyoom.core.settings import VARIABLE
from whyoom.launch import commands

if TYPE_CHECKING:
    from whyoom.report import Report

_SURVEY_SECONDS = 300  # importing torch from a cold network drive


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
    header, uuids = _header(sys.argv, options)
    from whyoom.runtime.observe.recorder import block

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


def run(argv: list[str], options: Options) -> running.Result:
    running.check(argv, options)
    header, uuids = _header(argv, options)
    return running.run(header, options, mode="record", uuids=uuids)


def _header(argv: list[str], options: Options) -> tuple[Header, list[str]]:
    try:
        cards, uuids = _survey()
    except WhyoomError as problem:
        script = shlex.join(argv) if argv and (argv[0] == "-m" or _is_a_job(argv[0])) else "SCRIPT"
        raise WhyoomError(
            f"There is no GPU to record: {problem}. Use a simulated one: whyoom simulate {script}"
        ) from None
    return running.header("record", argv, cards, options), uuids


def _is_a_job(name: str) -> bool:
    return os.path.isfile(name) or commands.find_program(name) is not None


def _survey() -> tuple[list[Card], list[str]]:
    """Every card, since the script may choose its own. Asked in another process, so that this one starts no CUDA."""
    environment = dict(os.environ)
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and (not visible.strip() or visible.startswith("-")):
        raise WhyoomError("CUDA_VISIBLE_DEVICES hides them all")
    if "MIG" not in (visible or ""):
        environment.pop("CUDA_VISIBLE_DEVICES", None)
    path = [*sys.path, os.path.dirname(os.path.dirname(whyoom.__file__))]
    module = "whyoom.runtime.observe.recorder.cards"
    program = f"import sys; sys.path[:] = {list(map(str, path))!r}; import {module} as c; c.main()"
    try:
        done = subprocess.run(
            [sys.executable, "-c", program],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SURVEY_SECONDS,
        )
        answer = json.loads(done.stdout.rpartition(b"\ncards: ")[2].partition(b"\n")[0])
    except (OSError, subprocess.TimeoutExpired, ValueError):
        raise WhyoomError("torch crashed or hung when asked for its devices") from None
    if "problem" in answer:
        raise WhyoomError(answer["problem"])
    return [Card(**card | {"capability": tuple(card["capability"])}) for card in answer["cards"]], answer["uuids"]
