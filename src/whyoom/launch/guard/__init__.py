"""Starts a simulated job under a guard that the kernel enforces on all its programs.

Both guards stop the calls that reach out, and put them to `reach`. They differ in how they keep the files as they are:
`overlay` by a mount, and `ptrace` by leading each call that names a file to a `tree` of the job's own.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from typing import NoReturn

from whyoom.core.errors import WhyoomError
from whyoom.core.settings import Settings
from whyoom.launch.guard import calls, kernel, listener, mounts, tracer
from whyoom.launch.guard.plan import Plan
from whyoom.launch.guard.proxy import Proxies
from whyoom.launch.guard.reach import Reach
from whyoom.launch.guard.redirect import Redirect
from whyoom.launch.guard.tree import Tree

_CHOICE = "WHYOOM_GUARD"
_SET_TRACER = 0x59616D61  # PR_SET_PTRACER

Process = subprocess.Popen[bytes]


def candidates() -> list[str]:
    """Only root's overlay is quite like the real files: another user's cannot copy a folder that is not all theirs."""
    guards = ["overlay", "ptrace"] if os.geteuid() == 0 else ["ptrace", "overlay"]
    first = os.environ.get(_CHOICE) or guards[0]
    if first not in guards:
        raise WhyoomError(f"{_CHOICE} is overlay or ptrace, not {first!r}.")
    return sorted(guards, key=lambda guard: guard != first)


def _forbid_pushes(environment: dict[str, str]) -> None:
    """git would send them to hosts that are open for downloads."""
    count = int(environment.get("GIT_CONFIG_COUNT") or 0)
    for number, start in enumerate(("https://", "http://"), count):
        environment[f"GIT_CONFIG_KEY_{number}"] = "url.no-push-in-a-simulation://.pushInsteadOf"
        environment[f"GIT_CONFIG_VALUE_{number}"] = start
        environment["GIT_CONFIG_COUNT"] = str(number + 1)


class Guard:
    def __init__(self, command: list[str], environment: dict[str, str], settings: Settings) -> None:
        self.tracer: int | None = None  # its process, which ends with the job's last
        self._command = command
        self._environment = environment
        self._settings = settings

    def start(self) -> Process:
        """Raises OSError if the command cannot be started. If no guard holds, a program that fails stands for it."""
        if self._settings.mode != "simulate":
            return self._spawn()
        os.makedirs(self._settings.guard_file("downloading"))
        with open(self._settings.guard_file("marks"), "wb") as marks:
            marks.truncate(calls.MARKS + 1)
        self._plan = Plan.make(self._command, self._settings)
        _forbid_pushes(self._environment)
        self._proxies = Proxies(self._environment)
        self._reach = Reach(self._settings, self._plan, self._environment, os.getpid())
        for name in candidates():
            with contextlib.suppress(subprocess.SubprocessError):  # whatever was raised between fork and exec
                self._record(name)
                return self._start_traced() if name == "ptrace" else self._start_listening(self._enter_mounts)
        if not self._settings.allow_writes:
            self._record("refused")
            return subprocess.Popen(["/bin/sh", "-c", "exit 126"])
        with contextlib.suppress(subprocess.SubprocessError):
            return self._start_listening(None)
        self._record("none")
        return self._spawn()

    def finish(self) -> None:
        """Call once the job's processes have gone."""
        if self.tracer:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self.tracer, 0)

    def _spawn(self, prepare: Callable[[], None] | None = None) -> Process:
        return subprocess.Popen(self._command, close_fds=False, env=self._environment, preexec_fn=prepare)

    def _record(self, name: str) -> None:
        with open(self._settings.guard_file("plan"), "w") as file:
            json.dump([name, self._plan], file)

    def _enter_mounts(self) -> None:
        words = (*self._command[1:], *self._environment.values())
        paths = (os.path.realpath(word.rpartition("=")[2]) for word in words)
        outputs = [path for path in paths if any(os.access(each, os.W_OK) for each in (path, os.path.dirname(path)))]
        mounts.enter(self._settings, self._plan, outputs)

    def _start_listening(self, prepare: Callable[[], None] | None) -> Process:
        """From a thread of its own, since the filter binds the thread that asks for it."""
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(max_workers=1) as thread:
            try:
                descriptor = thread.submit(calls.stop_for_listener).result()
            except OSError as failure:
                raise subprocess.SubprocessError from failure
            serving = threading.Thread(target=listener.serve, args=(descriptor, self._reach), daemon=True)
            serving.start()
            process = thread.submit(self._spawn, prepare).result()
        self._proxies.serve(self._reach.permits_through_proxy)
        return process

    def _start_traced(self) -> Process:
        ours, theirs = socket.socketpair()
        if not (pid := os.fork()):
            self._trace(theirs)
        theirs.close()
        redirects = not self._settings.allow_writes or self._settings.patched

        def be_traced() -> None:
            with contextlib.suppress(OSError):  # only kernels with Yama ask for this
                kernel.call("prctl", _SET_TRACER, pid, 0, 0, 0)
            ours.send(str(os.getpid()).encode())
            if not ours.recv(1):
                raise PermissionError
            calls.stop_for_tracer(calls.REACHING | (calls.ON_FILES if redirects else {}))
            os.close(os.open(os.devnull, os.O_RDONLY))  # some sandboxes take the filter, and never stop a call

        with ours:
            process = self._spawn(be_traced)
        self.tracer = pid
        return process

    def _trace(self, line: socket.socket) -> NoReturn:
        """The tracer's life. It is a process of its own, since the keeper would take the job's stops for its end."""
        try:
            os.setpgid(0, 0)  # Ctrl-Z is for the job
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
            kept = {0, 1, 2, line.fileno(), *(server.fileno() for server in self._proxies.servers.values())}
            for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - kept:
                with contextlib.suppress(OSError):
                    os.close(descriptor)
            try:
                tracer.attach(int(line.recv(32)))
            except (OSError, ValueError):
                os._exit(1)
            for store in self._plan.stores:
                os.makedirs(store, mode=0o700, exist_ok=True)
            tree = Tree(self._plan, self._settings.patched, self._settings.guard_file("marks"))
            self._proxies.serve(self._reach.permits_through_proxy)
            line.send(b"!")
            tracer.serve(Redirect(tree, self._reach).handle)
            with open(self._settings.guard_file("changes"), "w") as file:
                json.dump(list(tree.changes()), file)
        except Exception:
            traceback.print_exc(file=sys.stderr)
        finally:
            if self._plan.stores[0] != self._plan.stores[1]:
                shutil.rmtree(self._plan.stores[1], ignore_errors=True)
            os._exit(0)
