"""Keeps a simulated run, whose results are meaningless, from changing the user's files or publishing anything.

The launcher has the kernel enforce the first, in `launch.guard`. Under its overlay mount little is left to do here.
Otherwise this package is an overlay written in Python, which lets the script read back what it wrote.
"""

import os
from collections.abc import Callable

from whyoom.runtime.process import patches
from whyoom.runtime.process.write_guard.plan import CACHE_VARIABLES, Plan


def install(folder: str, plan: Plan) -> None:
    """All processes given that folder see the same files."""
    if plan.guard != "python":
        _list_caches(folder, plan)
    if plan.guard == "overlay":
        from whyoom.runtime.process.write_guard import renaming

        renaming.install()
        return
    from whyoom.runtime.process.write_guard import calls, importing, libraries, programs, tree, zones

    if not tree.store:
        tree.begin(folder)
        zones.begin(plan)
        calls.install()
        importing.install()
        libraries.install()
        programs.install()


def _list_caches(folder: str, plan: Plan) -> None:
    """Jobs often choose their own. The launcher keeps what they download there."""

    def add(name: str, value: str | None) -> None:
        if name in CACHE_VARIABLES and value:
            path = os.path.realpath(os.path.expanduser(value))
            if path not in plan.caches:
                with open(os.path.join(folder, "caches"), "ab") as file:
                    file.write(os.fsencode(path) + b"\0")

    for name in CACHE_VARIABLES:
        add(name, os.environ.get(name))

    def put(real: Callable[..., None], name: str | bytes, value: str | bytes) -> None:
        real(name, value)
        add(os.fsdecode(name), os.fsdecode(value))

    patches.around(os, "putenv")(put)
