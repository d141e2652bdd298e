"""`os.listdir` and `os.scandir` for folders that the job has changed."""

import os
import posix
from collections.abc import Callable, Iterator
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Any

from whyoom.runtime.process.write_guard import tree


def listdir(path: Any = None) -> list[Any]:
    if tree.untouched():
        return posix.listdir(path)
    return _names(_folder("." if path is None else path), path)


def scandir(path: Any = None) -> Any:
    if tree.untouched():
        return posix.scandir(path)
    given = "." if path is None else path
    folder = _folder(given)
    if not folder.upper and folder.in_place and tree.leads_to(given, folder.path):
        return posix.scandir(path)
    return _Entries(_Entry(given, folder.path, name) for name in _names(folder, path))


def _folder(given: Any) -> tree.Node:
    return tree.find(".", given) if isinstance(given, int) else tree.find(given)


def _names(folder: tree.Node, given: Any) -> list[Any]:
    names = tree.names(folder)
    as_bytes = isinstance(given, bytes | os.PathLike) and isinstance(os.fspath(given), bytes)
    return list(map(os.fsencode, names)) if as_bytes else names


class _Entry:
    """An `os.DirEntry`, which cannot be made from Python."""

    def __init__(self, given: Any, folder: str, name: Any) -> None:
        self.name = name
        self.path = name if isinstance(given, int) else os.path.join(given, name)
        self._absolute = tree.join(folder, os.fsdecode(name))

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._absolute, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(S_ISLNK, False)

    def is_junction(self) -> bool:
        return False

    def _is(self, kind: Callable[[int], bool], follow: bool) -> bool:
        try:
            return kind(tree.find(self._absolute, follow=follow).mode)
        except FileNotFoundError:
            return False


class _Entries:
    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = entries

    def __iter__(self) -> "_Entries":
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> "_Entries":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
