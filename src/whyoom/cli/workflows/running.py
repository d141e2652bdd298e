"""What the workflows that run a script share: the checks, the capture, the job and its report."""

import contextlib
import dataclasses
import difflib
import os
import tempfile
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import psutil

from whyoom.cli.workflows import outputs
from whyoom.cli.workflows.options import Options
from whyoom.cli.workflows.retries import Retries
from whyoom.core.builds import Request
from whyoom.core.capture import writer
from whyoom.core.capture.events import Card, Header
from whyoom.core.changes import Change
from whyoom.core.errors import WhyoomError
from whyoom.core.settings import Settings
from whyoom.core.units import MIB
from whyoom.launch import checks, commands, driver

if TYPE_CHECKING:
    from whyoom.analysis.following import Following
    from whyoom.cli.workflows.explain import Advisor
    from whyoom.report import Report

_STDERR = 2
_LONG = 4 * MIB  # of capture, from which on it is read while the job runs
_OFTEN_MISPLACED = ("--gpu", "--gpus", "--memory", "--vary", "--set", "--verify", "--full", "--html", "--json")
_USAGE_ERROR = 2  # the exit status of argparse and its kin


class Result(NamedTuple):
    report: "Report"
    interrupted: bool


def check(argv: list[str], options: Options) -> None:
    checks.require_posix()
    checks.require_target(argv)
    code = commands.own_files(argv)
    outputs.check(capture=options.output, json=options.json, html=options.html, force=options.force, inputs=code)


def header(
    source: Literal["simulate", "record"], argv: list[str], cards: list[Card], options: Options, *, chosen: bool = True
) -> Header:
    return Header(
        source=source,
        argv=argv,
        cwd=os.getcwd(),
        cards=cards,
        clock=time.monotonic_ns(),
        card_was_chosen=chosen,
        ram=options.size("ram"),
        machine_ram=psutil.virtual_memory().total,
        options=options.flags(),
    )


@contextlib.contextmanager
def new_capture(header: Header, options: Options, **fields: Any) -> Iterator[Settings]:
    """Start the capture, and give the run a folder. `fields` are the settings that depend on the mode."""
    with (
        tempfile.TemporaryDirectory(prefix="whyoom-", ignore_cleanup_errors=True) as temporary,
        _alias(temporary) as alias,
    ):
        folder = os.path.realpath(temporary)
        capture = os.path.realpath(options.output or os.path.join(folder, "capture"))
        try:
            writer.create(capture, header)
        except OSError as error:
            raise outputs.cannot_write(capture, error) from None
        settings = Settings(
            capture=capture, clock=header.clock, folder=folder, alias=alias, cards=header.cards, **fields
        )
        driver.prepare(settings)
        yield settings


@contextlib.contextmanager
def _alias(folder: str) -> Iterator[str]:
    """The loader splits its search paths at these characters, and expands the last."""
    if not set(os.path.realpath(folder)) & set(" :;$"):
        yield ""
        return
    if not (plain := next((each for each in ("/tmp", "/var/tmp", "/dev/shm") if os.access(each, os.W_OK)), None)):
        raise WhyoomError("The loader cannot take the space or colon in TMPDIR. Set it to another folder.")
    with tempfile.TemporaryDirectory(prefix="whyoom-", dir=plain) as place:
        os.symlink(os.path.realpath(folder), link := os.path.join(place, "run"))
        yield link


def run(
    header: Header,
    options: Options,
    *,
    watched: str | None = None,
    quiet: bool = False,
    advise: "Advisor | None" = None,
    retries: Retries | None = None,
    **fields: Any,
) -> Result:
    """`watched` is a knob whose value to learn. `quiet` is for a further run, whose output would only repeat."""
    from whyoom.launch import job  # needs POSIX

    changes = options.changes()
    if watched is not None and all(change.knob != watched for change in changes):
        changes.append(Change(watched))
    told = [(change.knob, change.value) for change in changes]
    provided: list[Request] = []
    report, retries, began = None, retries or Retries(), time.monotonic()
    while report is None:
        with (
            new_capture(header, options, changes=told, **fields, **retries.fields) as settings,
            open(os.devnull, "w") as nowhere,
        ):
            # JSON or HTML on standard output must stand alone.
            stdout = nowhere.fileno() if quiet else _STDERR if outputs.STDOUT in (options.json, options.html) else None
            reading = Reading(settings.capture)
            left = options.max_time and max(1e-3, options.max_time - (time.monotonic() - began))
            outcome = job.run(header.argv, settings, reading.keep_up, max_time=left, stdout=stdout)
            if outcome.reason == "interrupted" or not driver.provide_requested(settings, provided):
                report = retries.final(settings, reading.report(options, further=quiet, advise=advise))
    _require_reached(changes, report, outcome.status)
    if outcome.status == _USAGE_ERROR and (ours := [word for word in header.argv if word in _OFTEN_MISPLACED]):
        hint = f"If {ours[0]} was meant for whyoom, put it before the script: what follows the script is the script's."
        report = dataclasses.replace(report, notes=(hint, *report.notes))
    return Result(report, outcome.reason == "interrupted")


def _require_reached(changes: list[Change], report: "Report", status: int | None) -> None:
    """A run that broke off says nothing of what it would have reached, unless its parser refused a flag."""
    reached = [knob.knob for knob in report.knobs]
    for change in changes:
        refused = change.kind == "arg" and status == _USAGE_ERROR
        if change.knob not in reached and (refused or not report.partial) and (change.value or change.kind != "arg"):
            near = difflib.get_close_matches(change.knob, reached, n=1)
            others = f"It has {', '.join(reached[:12])}." if reached else "`whyoom fit SCRIPT` lists those that it has."
            raise WhyoomError(
                f"The script never reached the knob {change.knob}. " + (f"Did you mean {near[0]}?" if near else others)
            )


class Reading:
    """Of a run's capture. The analysis is slow to load, so the job starts first."""

    def __init__(self, capture: str) -> None:
        self._capture = capture
        self._following: Following | None = None

    def keep_up(self) -> None:
        with contextlib.suppress(OSError):  # `report` says so if the file is gone
            if self._following is None and os.path.getsize(self._capture) > _LONG:
                from whyoom.analysis import following

                self._following = following.Following(self._capture)
            if self._following:
                self._following.advance()

    def report(self, options: Options, *, further: bool = False, advise: "Advisor | None" = None) -> "Report":
        """A `further` run is only for its figures, so it gets no charts."""
        from whyoom.cli.workflows.explain import read
        from whyoom.fixing.advice import advised

        charts, following = not further and outputs.need_charts(options.html), self._following
        if following and os.path.exists(self._capture) and (found := following.finish(options.size("budget"), charts)):
            return (advise or advised)(found)
        return read(self._capture, budget=options.budget, charts=charts, advise=advise)
