"""A small process between the launcher and the script, which sees to it that nothing outlives the run.

It ends every process of the job when its line to the launcher closes, which happens even if the launcher dies by
SIGKILL. It has a process group of its own, so that a signal to the job's group spares it. The script stays in the
launcher's group, where it can read the terminal.
"""

import contextlib
import os
import select
import shutil
import signal
import socket
import subprocess
import sys

import psutil

from whyoom.core.settings import NO_STAGE_YET, STAGE, VARIABLE, Settings
from whyoom.launch import guard, processes, programs, terminal

_POLL_SECONDS = 0.02
_STRAGGLER_SECONDS = 1.0  # workers often notice only now that the script has gone


class Keeper:
    """The launcher's handle on a keeper, which starts the command at once."""

    def __init__(self, command: list[str], path: str, settings: Settings, stdout: int | None) -> None:
        self._settings = settings
        self._line, theirs = socket.socketpair()
        # -S keeps the job's start-up out of the keeper itself.
        program = f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; import {__name__} as k; k.main()"
        with theirs:
            os.set_inheritable(theirs.fileno(), True)
            self._process = subprocess.Popen(
                [sys.executable, "-S", "-c", program, str(theirs.fileno()), *command],
                env=_inherited(settings) | settings.variables(os.environ) | {"PATH": programs.provide(settings, path)},
                stdout=stdout,
                close_fds=False,  # the script may be given one, as in `--config <(...)`
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    def script_has_ended(self, wait: float) -> bool:
        return bool(select.select([self._line], [], [], wait)[0])

    def end_job(self) -> int | None:
        """End every process that is left, and give the script's exit status."""
        with self._line:
            with contextlib.suppress(OSError):
                self._line.sendall(b"end")
            if self._process.wait() != 0:  # the keeper was killed, so its work falls to us
                processes.end_all(lambda: processes.of_run(self._settings.to_json()))
                return None
            return int(self._line.recv(64))


def _inherited(settings: Settings) -> dict[str, str]:
    """A choice among this machine's cards would hide the simulated ones, and the script would fall back on the CPU."""
    environment = os.environ | dict(settings.exported)
    visible = {entry.strip() for entry in environment.get("CUDA_VISIBLE_DEVICES", "0").split(",")}
    if settings.mode == "simulate" and not visible <= set(map(str, range(len(settings.cards)))):
        del environment["CUDA_VISIBLE_DEVICES"]
    return environment


def main() -> None:
    line = socket.socket(fileno=int(sys.argv[1]))
    line.set_inheritable(False)
    settings_text = os.environ[VARIABLE]
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, which the script inherits
            signal.signal(number, lambda *_: None)  # unlike SIG_IGN, a handler is not passed on to the script
    adopts = processes.adopt_orphans()
    settings = Settings.from_json(settings_text)
    script, guarding = _start(sys.argv[2:], settings)
    os.setpgid(0, 0)

    def job() -> list[psutil.Process]:
        found = processes.descendants() + ([] if adopts else processes.of_run(settings_text))
        return [process for process in found if process.pid != guarding.tracer]

    def told_to_end(wait: float | None) -> bool:
        return bool(select.select([line], [], [], wait)[0])

    while script.returncode is None and not told_to_end(_POLL_SECONDS):
        _reap(script)
    if script.returncode is not None:
        processes.wait_for_all(job, _STRAGGLER_SECONDS)
        _send_status(line, script)
        told_to_end(None)
        processes.end_all(job)
    else:
        processes.end_all(job)
        _send_status(line, script)
    guarding.finish()
    _reap(script)
    if not _launcher_spoke(line):
        shutil.rmtree(settings.folder, ignore_errors=True)
        if settings.alias:
            shutil.rmtree(os.path.dirname(settings.alias), ignore_errors=True)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # we write from the background
        terminal.release_bottom_row()


def _start(command: list[str], settings: Settings) -> tuple[subprocess.Popen[bytes], guard.Guard]:
    guarding = guard.Guard(command, os.environ | {STAGE: NO_STAGE_YET}, settings)
    try:
        script = guarding.start()
    except OSError as error:
        print(f"whyoom: {command[0]!r} could not be started: {error.strerror}.", file=sys.stderr)
        return subprocess.Popen(["/bin/sh", "-c", "exit 126"]), guarding  # a shell's status for that
    os.symlink(str(script.pid), settings.first_process_link)
    return script, guarding


def _reap(script: subprocess.Popen[bytes]) -> None:
    """Collect the script, and adopted orphans, which would otherwise seem alive to whoever waits for them."""
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == script.pid:
                script.returncode = os.waitstatus_to_exitcode(ended[1])


def _send_status(line: socket.socket, script: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError):
        line.sendall(str(script.wait()).encode())


def _launcher_spoke(line: socket.socket) -> bool:
    try:
        return bool(line.recv(64))
    except OSError:
        return False
