"""A simulated process's side of the guard, which the launcher has the kernel enforce."""

import errno
import faulthandler
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from whyoom.core import libraries
from whyoom.core.settings import cache_folder
from whyoom.runtime.process import downloads, patches, session

_SIGURG = 23  # importing `signal` would slow every start


def install() -> None:
    libraries.install("uploads")
    downloads.install()
    libraries.install("downloads")
    # The guard sends that signal to a thread that it refuses, to learn the line.
    stacks = os.open(session.settings.guard_file("refused"), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    faulthandler.register(_SIGURG, stacks, all_threads=False)
    if not session.settings.allow_writes:
        for name in ("rename", "replace"):
            patches.around_builtin(os, name, _rename)
        _keep_extensions()


def _keep_extensions() -> None:
    """They take minutes to build. The user's own builds are used if there are any, and ours never reach a real run."""
    if cache := cache_folder():
        usual = os.path.join(os.path.dirname(cache), "torch_extensions")
        if not os.path.exists(os.environ.get("TORCH_EXTENSIONS_DIR", usual)):
            os.environ["TORCH_EXTENSIONS_DIR"] = os.path.join(cache, "extensions")


def _rename(real: Callable[..., None], src: Any, dst: Any, **folders: int | None) -> None:
    """The guard refuses some that the real files allow: from one of its mounts to the next, or of an old folder."""
    try:
        return real(src, dst, **folders)
    except OSError as failure:
        if failure.errno != errno.EXDEV or any(folders.values()) or not os.path.lexists(src):
            raise
    _move_by_copying(os.fsdecode(src), os.fsdecode(dst))


def _move_by_copying(source: str, target: str) -> None:
    import shutil

    if os.path.isdir(source) and not os.path.islink(source):
        with suppress(FileNotFoundError):
            os.rmdir(target)
        shutil.copytree(source, target, symlinks=True)
        shutil.rmtree(source)
    else:
        with suppress(FileNotFoundError):
            os.unlink(target)
        shutil.copy2(source, target, follow_symlinks=False)
        os.unlink(source)
