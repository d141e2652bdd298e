"""An overlay mount refuses some renames that the real files allow: of an old folder, or from one mount to the next."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from whyoom.runtime.process import patches


def install() -> None:
    for name in ("rename", "replace"):
        patches.around_builtin(os, name, _rename)


def move_by_copying(source: str, target: str) -> None:
    import shutil

    if os.path.isdir(source) and not os.path.islink(source):
        with suppress(FileNotFoundError):
            os.rmdir(target)
        shutil.copytree(source, target, symlinks=True)
        shutil.rmtree(source)
    else:
        os.lstat(source)  # before the target is lost
        with suppress(FileNotFoundError):
            os.unlink(target)
        shutil.copy2(source, target, follow_symlinks=False)
        os.unlink(source)


def _rename(real: Callable[..., None], src: Any, dst: Any, **folders: int | None) -> None:
    try:
        return real(src, dst, **folders)
    except OSError as failure:
        if failure.errno != errno.EXDEV or any(folders.values()):
            raise
    move_by_copying(os.fsdecode(src), os.fsdecode(dst))
