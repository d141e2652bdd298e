"""Starts a simulated job under the best guard for the user's files that the kernel offers.

That is an overlay mount (`mounts`), else `landlock` beneath the overlay of `runtime.write_guard`, else that alone.
"""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

from whyoom.core.errors import WhyoomError
from whyoom.core.settings import Settings, cache_folder
from whyoom.launch import commands
from whyoom.launch.guard import landlock, mounts
from whyoom.runtime.process.write_guard import plan as places
from whyoom.runtime.process.write_guard.plan import Guard, Plan

UNENFORCED = (
    "This system cannot enforce the guard on files. Python's writes go to a scratch folder, "
    "but a shell's `>`, other programs and native code change the real files."
)
_CHOICE = "WHYOOM_GUARD"
_CUDA_DEVICE = "/dev/nvidia-uvm"  # a real driver cannot compute without it, though it can still render
_MOST_LINKS = 1000

Process = subprocess.Popen[bytes]


def candidates() -> tuple[Guard, ...]:
    guards: tuple[Guard, ...] = get_args(Guard)
    first = os.environ.get(_CHOICE) or guards[0]
    if first not in guards:
        raise WhyoomError(f"{_CHOICE} is one of {', '.join(guards)}, not {first!r}.")
    return guards[guards.index(first) if sys.platform == "linux" else -1 :]


def start(command: list[str], environment: dict[str, str], settings: Settings) -> Process:
    """Raises OSError if the command cannot be started."""

    def spawn(prepare: Callable[[], None] | None = None) -> Process:
        return subprocess.Popen(command, close_fds=False, env=environment, preexec_fn=prepare)

    if settings.mode != "simulate" or settings.allow_writes:
        return spawn()
    plan, guards = _plan(command, settings), candidates()
    if "overlay" in guards:
        plan.save(settings.folder)
        paths = (os.path.realpath(word.rpartition("=")[2]) for word in (*command[1:], *environment.values()))
        outputs = [path for path in paths if any(os.access(each, os.W_OK) for each in (path, os.path.dirname(path)))]
        with contextlib.suppress(subprocess.SubprocessError):  # whatever `enter` raised
            return spawn(lambda: mounts.enter(settings.folder, plan, outputs, settings.patched))
    from whyoom.runtime.process.write_guard import programs

    programs.provide(settings.folder)
    if "landlock" in guards and landlock.version() > 1:
        environment["TMPDIR"] = _own_temp(settings.folder)
        real, caches = (landlock.without_projects(each, plan.projects) for each in (plan.real, plan.caches))
        return _start_restricted(spawn, settings.folder, plan._replace(guard="landlock", real=real, caches=caches))
    plan._replace(guard="python").save(settings.folder)
    print(f"whyoom: {UNENFORCED}", file=sys.stderr, flush=True)
    return spawn()


def _plan(command: list[str], settings: Settings) -> Plan:
    scripts = filter(os.path.isfile, commands.own_files(command)[1:])
    projects = [os.getcwd(), *(os.path.dirname(os.path.realpath(script)) for script in scripts)]
    caches, workplaces = places.caches(os.environ), places.workplaces(os.environ)
    if own_cache := cache_folder():
        workplaces.append(os.path.realpath(own_cache))
    # The kernel has rules only for what exists.
    wanted = [os.environ.get(name) for name in (*places.CACHE_VARIABLES, *places.BUILD_VARIABLES)]
    for path in map(os.path.expanduser, filter(None, [*wanted, "~/.ray" if find_spec("ray") else None])):
        if not places.is_within(os.path.realpath(path), projects):
            with contextlib.suppress(OSError):
                os.makedirs(path, exist_ok=True)
    shared = [os.path.join(temp, name) for temp in places.temps(os.environ) for name in ("ray", ".X11-unix")]
    others = [path for path in (*workplaces, *shared) if not os.path.islink(path) and os.path.exists(path)]
    real = [*places.SYSTEM, settings.folder, settings.capture, *others]
    hidden = list(filter(os.path.exists, [_CUDA_DEVICE]))
    return Plan("overlay", projects, real, list(filter(os.path.isdir, caches)), hidden)


def _own_temp(folder: str) -> str:
    """The system's holds other files too. A TMPDIR that the user set may hold the job's data, so that is linked."""
    temp = Path(folder, "tmp")
    temp.mkdir()
    if given := os.environ.get("TMPDIR"):
        with contextlib.suppress(OSError):
            for entry in list(Path(given).resolve().iterdir())[:_MOST_LINKS]:
                if not entry.name.startswith(("whyoom-", "torchinductor_")) and entry.name != "ray":
                    (temp / entry.name).symlink_to(entry)
    return str(temp)


def _start_restricted(spawn: Callable[[], Process], folder: str, plan: Plan) -> Process:
    """From a thread of its own, since the restrictions bind the thread that asks for them."""
    from concurrent.futures import ThreadPoolExecutor

    from whyoom.launch.guard.seccomp import Listener
    from whyoom.launch.guard.supervisor import Supervisor

    plan.save(folder)
    supervisor = Supervisor(folder, plan)

    def restrict() -> Listener | None:
        landlock.restrict_thread(plan)
        with contextlib.suppress(OSError):  # then Landlock refuses, and the programs' own errors say what
            return Listener()
        return None

    with ThreadPoolExecutor(max_workers=1) as thread:
        if listener := thread.submit(restrict).result():
            threading.Thread(target=supervisor.serve, args=(listener,), daemon=True).start()
        return thread.submit(spawn).result()
