"""Keeps child processes in the run, whatever environment the script gives them and however it ends them."""

import _posixsubprocess
import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any

from whyoom.core import dismissals
from whyoom.core.settings import FLUSH_SECONDS, STAGE
from whyoom.runtime.process import patches, session
from whyoom.runtime.process.imports import after_import

_LETHAL = (9, 15)  # SIGKILL and SIGTERM; importing `signal` would slow every start
_DISMISSING = (1, 2, 3, *_LETHAL)  # with SIGHUP, SIGINT and SIGQUIT

_last_kill = float("-inf")


def install() -> None:
    patches.around_builtin(
        _posixsubprocess, "fork_exec", _fork_exec
    )  # under subprocess, and multiprocessing's spawn and forkserver
    if hasattr(sys.modules.get("subprocess"), "_fork_exec"):  # imported before us, with a reference of its own
        patches.around_builtin(sys.modules["subprocess"], "_fork_exec", _fork_exec)
    patches.around_builtin(os, "posix_spawn", _spawn)
    patches.around_builtin(os, "posix_spawnp", _spawn)
    patches.around_builtin(os, "system", _system)
    patches.around_builtin(os, "execv", _execv)  # the other exec and spawn functions call these two
    patches.around_builtin(os, "execve", _execve)
    patches.around_builtin(os, "kill", _kill)
    patches.around_builtin(os, "killpg", functools.partial(_kill, group=True))
    for module in ("cloudpickle.cloudpickle", "ray.cloudpickle.cloudpickle"):
        after_import(module, _keep_file_names)


def _keep_file_names(cloudpickle: Any) -> None:
    """Newer versions send a script's functions to workers without their file, which would hide the user's lines."""
    table = getattr(getattr(cloudpickle, "Pickler", None), "_dispatch_table", {})
    reduce: Any = table.get(CodeType)

    def reduce_with_file(code: CodeType) -> Any:
        build, fields = reduce(code)
        return build, tuple(code.co_filename if field == "<dynamic-code>" else field for field in fields)

    if reduce is not None:
        table[CodeType] = reduce_with_file


def _fork_exec(real: Callable[..., int], *arguments: Any) -> int:
    before, entries, after = arguments[:5], arguments[5], arguments[6:]
    if entries is None:
        _repair_inherited()
    else:
        given = dict(entry.split(b"=", 1) for entry in entries)
        entries = [os.fsencode(f"{name}={value}") for name, value in _joined(given).items()]
    return real(*before, entries, *after)


def _spawn(real: Callable[..., int], path: Any, argv: Any, env: Mapping[Any, Any] | None, **options: Any) -> int:
    return real(path, argv, _joined(os.environ if env is None else env), **options)


def _system(real: Callable[..., int], command: Any) -> int:
    _repair_inherited()
    return real(command)


def _execv(real: Callable[..., None], path: Any, argv: Any) -> None:
    _repair_inherited()
    _leave_for(path)
    real(path, argv)


def _execve(real: Callable[..., None], path: Any, argv: Any, env: Mapping[Any, Any]) -> None:
    _leave_for(path)
    real(path, argv, _joined(env))


def _kill(real: Callable[..., None], target: int, number: int, *, group: bool = False) -> None:
    """A pool kills its workers the moment that their results are in. They get time to write their last events."""
    global _last_kill
    session.flush()  # the target may include us
    if number in _LETHAL:
        if time.monotonic() - _last_kill > FLUSH_SECONDS:  # one wait serves a whole round of kills
            time.sleep(1.5 * FLUSH_SECONDS)
        _last_kill = time.monotonic()
    if number in _DISMISSING:
        for pid in _members(abs(target)) if group or target <= 0 else [target]:
            if pid != os.getpid():
                dismissals.record(session.settings, pid)
    real(target, number)


def _members(group: int) -> Iterator[int]:
    """A process group's leader, and those in it that use a card."""
    from whyoom.runtime.process import ledger

    yield group
    for card in range(len(session.settings.cards)):
        for pid in ledger.holders(card):
            with contextlib.suppress(OSError):
                if os.getpgid(pid) == (group or os.getpgrp()):
                    yield pid


def _leave_for(program: Any) -> None:
    # execvp tries each folder on PATH in turn, so most calls fail and the process lives on.
    if isinstance(program, int) or os.access(program, os.X_OK):
        session.end()


def _joined(environment: Mapping[Any, Any]) -> dict[str, str]:
    given = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
    return {STAGE: str(session.stage)} | given | session.settings.variables(given)


def _repair_inherited() -> None:
    """The script may have changed os.environ. putenv reaches children and leaves the script's view as it is."""
    for name, value in session.settings.variables(os.environ).items():
        os.putenv(name, value)
