"""What each of the job's processes does before the script's first line, and after its last."""

import atexit
import mmap
import os
import sys
import warnings
from types import ModuleType
from typing import NoReturn

from whyoom.core import libraries
from whyoom.core.settings import VARIABLE, Settings
from whyoom.runtime import host, knobs
from whyoom.runtime.observe import extensions
from whyoom.runtime.process import children, crashes, patches, session, stages
from whyoom.runtime.process.imports import after_import

_membership: mmap.mmap


def start() -> None:
    if VARIABLE not in os.environ:
        return
    settings = Settings.from_json(os.environ[VARIABLE])
    _restore_loader_variables(settings)
    _show_membership(settings)
    session.begin(settings)
    stages.install()
    children.install()
    crashes.install()
    _finish_at_exit()
    if any("multiprocessing.resource_tracker import" in argument for argument in sys.orig_argv):
        # It tidies up after a job that we ended early, which is no leak of the script's.
        warnings.filterwarnings("ignore", "resource_tracker: There appear to be")
    if settings.mode == "simulate":
        _prepare_simulation(settings)
    host.install()
    extensions.install()
    after_import("torch", _simulate if settings.mode == "simulate" else _record)
    knobs.install()


def _restore_loader_variables(settings: Settings) -> None:
    """A shell may have replaced them, and they are read only when a program starts. So this one starts again."""
    needed = settings.variables(os.environ)
    if any(name.startswith("LD_") and os.environ.get(name) != value for name, value in needed.items()):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | needed)


def _show_membership(settings: Settings) -> None:
    global _membership
    with open(settings.membership_file, "a+b") as file:
        file.truncate(1)
        _membership = mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_READ)


def _prepare_simulation(settings: Settings) -> None:
    from whyoom.runtime import device, loops
    from whyoom.runtime.device import nvml
    from whyoom.runtime.process import cuda_build, guarded

    cuda_build.install()
    guarded.install()
    nvml.install()
    libraries.install("chores")
    loops.prepare()
    device.hide_real_driver()
    if settings.world:
        from whyoom.runtime.process import world

        world.install()


def _record(_torch: ModuleType) -> None:
    from whyoom.runtime.observe import recorder

    recorder.install()


def _simulate(torch: ModuleType) -> None:
    from whyoom.runtime import device, loops

    if device.install(torch):
        from whyoom.runtime.host import saving

        atexit.register(_doubt_a_missing_card)
        loops.install()
        saving.install()


def _doubt_a_missing_card() -> None:
    """A job that asks for its machine's fourth card finds none here, and may quietly train on the CPU."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0].strip()
    if first.isdecimal() and int(first) >= len(session.settings.cards):
        text = f"The job chose card {first} with CUDA_VISIBLE_DEVICES, and so found none."
        session.doubt("no-card", text, next=f"Give --gpus {int(first) + 1}.")


def _finish_at_exit() -> None:
    real_exit = os._exit

    def _exit(status: int) -> NoReturn:  # how forked workers leave
        try:
            _finish()
        finally:
            real_exit(status)

    patches.replace(os, "_exit", _exit)
    atexit.register(_finish)  # registered first, so it runs last


def _finish() -> None:
    crashes.record_if_missed()
    session.end()
