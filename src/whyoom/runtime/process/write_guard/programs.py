"""Other programs see only the real files. Those that the script starts are steered to the overlay where possible."""

import os
import sys
from collections.abc import Callable
from stat import S_ISDIR, S_ISREG
from typing import Any

import whyoom
from whyoom.runtime.process import patches
from whyoom.runtime.process.write_guard import native, tree

FILE_COMMANDS = ("rm", "rmdir", "mv", "cp", "mkdir", "touch", "ln")
_ON_PATH = (*FILE_COMMANDS, "cat")


def provide(folder: str) -> None:
    """Put our forms of the everyday commands in the run's `bin`, which leads the job's PATH."""
    import shlex

    for command in _ON_PATH:
        path = os.path.join(folder, "bin", command)
        with open(path, "w") as program:
            program.write(f'#!/bin/sh\nexec {shlex.join(_stand_in(folder, command))} "$@"\n')
        os.chmod(path, 0o700)


def _stand_in(folder: str, command: str) -> list[str]:
    """It does without Python's usual start-up, which is slow, and which a shell script may have changed."""
    home = os.path.dirname(os.path.dirname(whyoom.__file__))
    program = f"import sys; sys.path.append({home!r}); import {__package__}.commands as c; c.main(*sys.argv[1:])"
    return [sys.executable, "-ISB", "-c", program, folder, command]


def steer(word: str, cwd: str) -> str:
    """The place on disk, for a word that names something which exists only in the overlay."""
    try:
        node = tree.find(os.path.join(cwd, word))
        if node.upper and S_ISREG(node.mode):
            return node.upper
        if "/" in word and not node.mode and not node.parent.in_place:
            return tree.upper_location(node)
        if S_ISDIR(node.mode) and not node.in_place and word != ".":
            return tree.location(node)
    except (OSError, ValueError):  # most words are not paths
        pass
    return word


def _command_line(words: list[str], cwd: str) -> list[str]:
    program, *rest = words
    name = os.path.basename(program)
    if name in FILE_COMMANDS:
        return [*_stand_in(os.path.dirname(tree.store), name), *rest]
    if name.startswith("python"):  # it has the overlay too, but not yet when it opens its script
        script = next((word for word in rest if not word.startswith("-") or word in ("-c", "-m")), "-")
        if script.endswith(".py") and not tree.leads_to(path := os.path.join(cwd, script), native.to_read(path)):
            rest[rest.index(script)] = native.to_read(path)
        return [program, *rest]
    if name.startswith("ffmpeg") and "-i" in rest[:-2] and "." in rest[-1] and ":" not in rest[-1]:
        rest[-1] = native.to_replace(os.path.join(cwd, rest[-1]))  # how videos of episodes are recorded
    return [steer(program, cwd) if "/" in program else program, *(steer(word, cwd) for word in rest)]


def _execute(execute: Callable[..., None], popen: Any, args: Any, *given: Any) -> None:
    executable, preexec_fn, close_fds, pass_fds, cwd, env, startupinfo, creationflags, shell, *more = given
    words = [os.fsdecode(word) for word in ([args] if isinstance(args, str | bytes | os.PathLike) else args)]
    folder = os.fsdecode(cwd or ".")
    if words and not shell and executable is None:
        words = _command_line(words, folder)
    cwd = cwd and native.to_read(folder)
    execute(
        popen, words, executable, preexec_fn, close_fds, pass_fds, cwd, env, startupinfo, creationflags, shell, *more
    )


def install() -> None:
    patches.on_import("subprocess", "Popen._execute_child", _execute)
