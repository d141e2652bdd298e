"""The everyday forms of rm, mv and the like, as a Python program that works on the overlay."""

import getopt
import glob
import os
import shutil
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from whyoom.runtime.process import write_guard
from whyoom.runtime.process.write_guard import programs, zones
from whyoom.runtime.process.write_guard.plan import Plan

_LONG = {"recursive": "r", "force": "f", "parents": "p", "verbose": "v", "archive": "a", "symbolic": "s"}


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _rm(flags: set[str], path: str) -> None:
    if flags & set("rR") and _is_folder(path):
        shutil.rmtree(path)
    elif "f" not in flags or os.path.lexists(path):
        os.unlink(path)


def _mkdir(flags: set[str], path: str) -> None:
    os.makedirs(path, exist_ok=True) if "p" in flags else os.mkdir(path)


def _touch(_: set[str], path: str) -> None:
    os.utime(path) if os.path.exists(path) else open(path, "a").close()


def _cp(flags: set[str], source: str, target: str) -> None:
    if flags & set("rRa") and os.path.isdir(source):
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    else:
        (shutil.copy2 if flags & set("pa") else shutil.copy)(source, target)


def _ln(flags: set[str], source: str, target: str) -> None:
    if "f" in flags and os.path.lexists(target):
        os.unlink(target)
    os.symlink(source, target) if "s" in flags else os.link(source, target)


# Each with the options that it understands.
_ON_EACH: dict[str, tuple[str, Callable[[set[str], str], None]]] = {
    "rm": ("rRfv", _rm),
    "rmdir": ("v", lambda _, path: os.rmdir(path)),
    "mkdir": ("pv", _mkdir),
    "touch": ("", _touch),
}
_TO_TARGET: dict[str, tuple[str, Callable[[set[str], str, str], None]]] = {
    "mv": ("fv", lambda _, source, target: os.replace(source, target)),
    "cp": ("rRapfv", _cp),
    "ln": ("sfnv", _ln),
}


def _run(command: str, arguments: list[str]) -> int:
    known = (_ON_EACH.get(command) or _TO_TARGET[command])[0]
    try:
        options, words = getopt.gnu_getopt(arguments, known, [name for name, flag in _LONG.items() if flag in known])
    except getopt.GetoptError as failure:
        if zones.plan.guard == "landlock":  # which keeps it from harm
            _become_the_real(command, arguments)
        print(f"{command}: {failure} in a simulated run; whyoom's --allow-writes runs the real one", file=sys.stderr)
        return 1
    flags = {_LONG.get(option[2:], option[1]) for option, _ in options}
    # The shell leaves a pattern as it is when no real file matches it.
    paths = [path for word in words for path in ([] if os.path.lexists(word) else sorted(glob.glob(word))) or [word]]
    target = paths.pop() if command in _TO_TARGET and len(paths) > 1 else "."
    into = _is_folder(target) if "n" in flags else os.path.isdir(target)
    if command in _TO_TARGET and len(paths) > 1 and not into:
        print(f"{command}: {target} is not a directory", file=sys.stderr)
        return 1
    status = 0
    for path in paths:
        try:
            if command in _ON_EACH:
                _ON_EACH[command][1](flags, path)
            else:
                inside = os.path.join(target, os.path.basename(path.rstrip("/")))
                _TO_TARGET[command][1](flags, path, inside if into else target)
        except OSError as failure:
            print(f"{command}: {failure}", file=sys.stderr)
            status = 1
    return status


def _become_the_real(command: str, arguments: list[str]) -> NoReturn:
    os.execv(shutil.which(command, path=os.defpath) or command, [command, *arguments])


def main(folder: str, command: str, *arguments: str) -> None:
    write_guard.install(folder, Plan.load(folder))
    if command == "cat":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and an exec would pass that on
        _become_the_real(command, [programs.steer(word, ".") for word in arguments])
    sys.exit(_run(command, list(arguments)))
