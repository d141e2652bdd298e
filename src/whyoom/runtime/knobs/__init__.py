"""Notes the knobs that the script has, and applies the run's changes to them. Every process does both."""

import sys
from typing import TYPE_CHECKING

from whyoom.runtime.knobs import arguments, environment, flags
from whyoom.runtime.process import session
from whyoom.runtime.process.imports import after_import

if TYPE_CHECKING:
    from whyoom.core.changes import Change


def install() -> None:
    if session.settings.mode == "simulate":
        after_import("torch", _survey)
    changes: list[Change] = []
    if session.settings.changes:
        from whyoom.core import changes as module  # slow to load, and most runs change nothing

        changes = [module.Change(knob, value) for knob, value in session.settings.changes]
    arguments.install([change for change in changes if change.kind == "argument"])
    environment.install([change for change in changes if change.kind == "env"])
    flags.install([change for change in changes if change.kind == "arg"])
    if around := [change for change in changes if change.kind in ("chunk", "checkpoint", "no_grad", "autocast")]:

        def change_passes(_: object) -> None:
            from whyoom.runtime.knobs import passes

            passes.install(around)

        after_import("torch", change_passes)


def _survey(_: object) -> None:
    if "whyoom.runtime.device.books" in sys.modules:  # this process is simulated
        from whyoom.runtime.knobs import survey

        survey.install()
