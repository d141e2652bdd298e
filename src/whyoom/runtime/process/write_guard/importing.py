"""Lets the script import modules that it wrote. The import system calls the operating system directly."""

import os
import posix
from importlib import _bootstrap_external
from importlib.machinery import SourceFileLoader
from types import SimpleNamespace
from typing import Any

from whyoom.runtime.process import patches
from whyoom.runtime.process.write_guard import tree, zones
from whyoom.runtime.process.write_guard.plan import is_library_bytecode


def _stat(path: str) -> os.stat_result:
    if tree.untouched():
        return posix.stat(path)
    node = tree.find(path)
    # Finders list a folder again when its time changes, and it is the upper folder's that does.
    return posix.stat(node.upper or tree.location(node))


def install() -> None:
    machinery: Any = _bootstrap_external

    @patches.around(SourceFileLoader, "_cache_bytecode")
    def cache_outside_project(cache_bytecode: Any, self: Any, source: str, target: str, *args: Any) -> None:
        node = tree.find(source)
        if node.in_place and not node.upper and is_library_bytecode(os.path.realpath(target), zones.plan.projects):
            cache_bytecode(self, source, target, *args)

    calls = vars(posix) | {"stat": _stat, "listdir": os.listdir, "getcwd": os.getcwd}
    if zones.plan.guard == "landlock":  # bytecode then goes to the overlay, from where the launcher keeps it
        calls |= {name: getattr(os, name) for name in ("open", "mkdir", "replace", "unlink")}
    files = vars(machinery._io) | {"open_code": lambda path: open(path, "rb")}  # noqa: SIM115
    patches.provide(machinery, _os=SimpleNamespace(**calls), _io=SimpleNamespace(**files))
