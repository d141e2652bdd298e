"""Runs one job to its end, and completes its capture."""

import contextlib
import functools
import glob
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from whyoom.core import dismissals
from whyoom.core.capture.events import Blocked, Doubt, Ended, Event, Note, Outcome
from whyoom.core.capture.writer import Writer
from whyoom.core.changes import Change
from whyoom.core.settings import FLUSH_SECONDS, Settings
from whyoom.launch import commands, processes, programs, terminal
from whyoom.launch.guard import aftermath
from whyoom.launch.keeper import Keeper
from whyoom.launch.strays import Strays
from whyoom.launch.tail import Tail

Reason = Literal["exited", "stopped", "timed-out", "interrupted"]

_POLL_SECONDS = 0.05
_INTERRUPT_SECONDS = 2.0  # for the script's own handling of Ctrl-C
_TO_JOIN = (
    "Use Python 3.10 or later, with no container, -S or `env -i`. If whyoom is not installed in that Python, "
    "extend PYTHONPATH rather than replace it: PYTHONPATH=$PYTHONPATH:src."
)


def run(
    argv: list[str], settings: Settings, meanwhile: Callable[[], None], *, max_time: float | None, stdout: int | None
) -> Outcome:
    """Run the JOB. The capture must have its header. No process of the job is left when this returns."""
    command = commands.command_line(argv, [Change(*fields) for fields in settings.changes])
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    with open(settings.capture, "rb") as capture, terminal.modes_restored():
        progress = terminal.ProgressLine()
        job = _Job(settings, Tail(capture, figures=progress.enabled), progress, meanwhile)
        with _handling({signal.SIGINT: job.interrupt, signal.SIGTERM: job.interrupt, signal.SIGTSTP: job.suspend}):
            return job.run(Keeper(command, commands.search_path(argv), settings, stdout), max_time)


class _Job:
    def __init__(
        self, settings: Settings, tail: Tail, progress: terminal.ProgressLine, meanwhile: Callable[[], None]
    ) -> None:
        self._meanwhile = meanwhile
        self._settings = settings
        self._tail = tail
        self._progress = progress
        self._signals: list[int] = []
        self._lost: list[int] = []  # processes that died on the GPU, though the job had not ended them
        self._stopped_stages: set[int] = set()

    def interrupt(self, number: int, _frame: object) -> None:
        self._signals.append(number)

    def suspend(self, _number: int, _frame: object) -> None:
        self._progress.hide()  # Ctrl-Z gives the terminal back to the shell
        os.kill(os.getpid(), signal.SIGSTOP)

    def run(self, keeper: Keeper, max_time: float | None) -> Outcome:
        try:
            reason = self._watch(keeper, max_time)
            Path(self._settings.stop_file).touch()
            if reason == "exited":
                self._note_survivors(keeper)
            else:
                self._let_processes_flush(keeper)
        finally:
            status = keeper.end_job()
            self._progress.hide()
        self._close_the_dead()
        for text in aftermath.conclude(self._settings):
            self._write(Note(self._now(), text))
        for target, where in aftermath.refusals(self._settings):
            self._write(Blocked(self._now(), target, where))
        if reason == "stopped" or status == 0:  # otherwise the outcome already rules out "fits"
            for pid in self._lost:
                self._doubt("lost-worker", dismissals.lost(pid), dismissals.WHAT_SETTLES)
        for name in programs.refused(self._settings):
            self._doubt("unjoined", f"The job called {name}, which was not run.", programs.refusal(name))
        if reason == "exited" and self._stopped_stages and status == 0:
            reason = "stopped"
        outcome = Outcome(self._now(), reason, status)
        self._write(outcome)
        return outcome

    def _watch(self, keeper: Keeper, max_time: float | None) -> Reason:
        began, strays = time.monotonic(), Strays(self._settings, keeper.pid)
        while True:
            ended = keeper.script_has_ended(_POLL_SECONDS)
            self._close_the_dead()
            if self._signals:
                return "interrupted"
            if os.path.exists(self._settings.stop_file) or not self._end_stages():
                return "stopped"
            for command in strays.look():
                self._doubt(
                    "unjoined", f"`{command}` ran outside whyoom, so its use of the GPU was not seen.", _TO_JOIN
                )
            if ended:
                return "exited"
            if max_time is not None and time.monotonic() - began > max_time:
                return "timed-out"
            self._progress.show(self._tail.phase, self._tail.need)
            self._meanwhile()

    def _end_stages(self) -> bool:
        """End those that ask for it. False if one would not go, so that the whole job must."""
        prefix = self._settings.stage_file("stop", 0).removesuffix("0")
        asking = {int(path.removeprefix(prefix)) for path in glob.glob(glob.escape(prefix) + "*")}
        for stage in asking - self._stopped_stages:
            self._stopped_stages.add(stage)
            time.sleep(1.5 * FLUSH_SECONDS)
            if not processes.end_stage(stage, functools.partial(self._dismiss, stage)):
                self._doubt("unrun", "The job's later commands were not run.", "--full runs every step.")
                return False
        return True

    def _dismiss(self, stage: int, others: list[int]) -> None:
        for pid in (stage, *others):
            dismissals.record(self._settings, pid)
        Path(self._settings.stage_file("leave", stage)).touch()

    def _let_processes_flush(self, keeper: Keeper) -> None:
        keeper.script_has_ended(1.5 * FLUSH_SECONDS)
        # The terminal sent Ctrl-C to the script too. A second one cuts its clean-up short.
        deadline = time.monotonic() + _INTERRUPT_SECONDS
        while self._signals == [signal.SIGINT] and time.monotonic() < deadline:
            if keeper.script_has_ended(_POLL_SECONDS):
                break

    def _note_survivors(self, keeper: Keeper) -> None:
        if self._tail.gpu_pids:
            text = "The script left a process running on the GPU. It was ended, so its later use was not seen."
            self._doubt("left-running", text, "Have the script wait for it.")
        elif left := Strays(self._settings, keeper.pid).left_in_background():
            self._doubt(
                "left-running", f"`{left}` was left in the background, and was ended.", "End the script with `wait`."
            )

    def _close_the_dead(self) -> None:
        """Write `Ended` for each process that died without."""
        self._tail.advance()
        if dead := {pid for pid in self._tail.open_pids if not processes.is_alive(pid)}:
            self._tail.advance()  # one may have written its own since we last read
            for pid in dead & self._tail.open_pids:
                self._write(Ended(self._now()), pid)
                if pid in self._tail.gpu_pids and not self._was_meant_to_end(pid):
                    self._lost.append(pid)
            self._tail.advance()  # past what we wrote, or they would still count as running

    def _was_meant_to_end(self, pid: int) -> bool:
        stopping = bool(self._signals) or os.path.exists(self._settings.stop_file)
        return stopping or dismissals.was_dismissed(self._settings, pid) or self._tail.is_idle_ray_worker(pid)

    def _doubt(self, kind: str, text: str, settled_by: str) -> None:
        self._write(Doubt(self._now(), kind, text, None, None, settled_by))

    def _now(self) -> int:
        return (time.monotonic_ns() - self._settings.clock) // 1000

    def _write(self, event: Event, pid: int | None = None) -> None:
        with contextlib.closing(Writer(self._settings.capture, self._settings.clock, pid)) as writer:
            writer.write(event)


@contextlib.contextmanager
def _handling(handlers: dict[int, Callable[[int, object], None]]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # only that one may set handlers
        handlers = {}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
