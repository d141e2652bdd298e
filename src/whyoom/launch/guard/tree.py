"""The files as a traced job sees them: the real ones, with its own changes laid over them.

Whatever the job makes or changes lies in a flat store, under a number. A *location* is where something really lies,
there or among the real files. Only this process knows which name leads to it, so a rename moves nothing.
"""

import contextlib
import errno
import itertools
import mmap
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG
from typing import NamedTuple

from whyoom.launch.guard import kernel
from whyoom.launch.guard.calls import MARKS
from whyoom.launch.guard.plan import MEMORY, Plan

_MOST_LINKS = 40


class Entry(NamedTuple):
    folder: str  # its location
    name: str
    location: str | None  # None if the job has removed it
    mode: int  # 0 if there is nothing
    diverted: bool  # the kernel would take the path elsewhere


class Tree:
    def __init__(self, plan: Plan, patched: Sequence[tuple[str, str]], marks: str) -> None:
        self._plan = plan
        self._stores = tuple(f"{store}/" for store in plan.stores)
        self._numbers = itertools.count()
        self._entries: dict[str, dict[str, str | None]] = {}  # by folder, those that differ from the real
        self._places: dict[str, tuple[str, str]] = {}  # the reverse
        self._folders: dict[tuple[str, str], Entry] = {}  # those found before
        self.changed_at: dict[str, int] = {}  # folders
        with open(marks, "r+b") as file:
            self._marks = mmap.mmap(file.fileno(), 0)
        for path, copy in patched:
            self._put(self.find("/", path, True, 0), shutil.copy(copy, self._new_location(path)))

    def find(self, start: str, path: str, follow: bool, thread: int, links: int = 0) -> Entry:
        """Raises OSError if a folder on the way is missing."""
        way, slash, name = (path.rstrip("/") or "/").rpartition("/")
        folder, diverted = ("/" if slash else start), False
        if way:
            _, _, location, _, diverted = self._folder(start, way, thread, links)
            folder = location or folder
        if name in ("", ".", ".."):
            diverted |= folder in self._places
            folder, name = self._place(self._place(folder)[0] if name == ".." else folder)
        if folder == "/proc" and name in ("self", "thread-self") and follow:
            name = str(thread)
        location = self._entries.get(folder, {}).get(name, real := _join(folder, name))
        entry = Entry(folder, name, location, _mode(location), diverted or location != real)
        if not (follow and location and S_ISLNK(entry.mode)):
            return entry
        if links > _MOST_LINKS:
            raise kernel.error(errno.ELOOP)
        target = os.readlink(location)
        if folder.startswith("/proc/") and not (target.startswith("/") and os.path.lexists(target)):
            return entry  # a pipe, or a file that has lost its name
        found = self.find(folder, target, True, thread, links + 1)
        return found._replace(diverted=found.diverted or entry.diverted)

    def path_of(self, location: str) -> str:
        folder, name = self._place(location)
        return _join(self.path_of(folder), name) if name else location

    def is_own(self, location: str) -> bool:
        return location.startswith(self._stores)

    def is_real(self, entry: Entry) -> bool:
        """Whether a change to it is left to the kernel."""
        location = _join(entry.folder, entry.name)
        return entry.location == location and not self.is_own(entry.folder) and self._plan.is_real(location)

    def differs(self, folder: str) -> bool:
        return folder in self._entries

    def listing(self, folder: str) -> list[tuple[str, int, int]]:
        """Each name, with its inode and mode."""
        found, changed = [], self._entries.get(folder, {})
        for name, location in ({name: _join(folder, name) for name in os.listdir(folder)} | changed).items():
            with contextlib.suppress(OSError):
                if location:
                    status = os.lstat(location)
                    found.append((name, status.st_ino, status.st_mode))
        return found

    def to_make(self, entry: Entry) -> str:
        """Where the kernel is to make what is missing."""
        if entry.location and (entry.location in self._places or self.is_real(entry)):
            return entry.location  # of two that make it at once, one must lose
        _require_writable(entry.folder)
        self._put(entry, location := self._new_location(entry.folder))
        return location

    def to_change(self, entry: Entry, *, contents: bool = True) -> str:
        """The location of the job's own copy of a file or link."""
        assert entry.location
        if self.is_own(entry.location) or self.is_real(entry):
            return entry.location
        copy = self._new_location(entry.folder)
        if contents:
            shutil.copy2(entry.location, copy, follow_symlinks=False)
        else:
            os.close(os.open(copy, os.O_CREAT))
            os.chmod(copy, S_IMODE(entry.mode))
        self._put(entry, copy, changes_folder=False)
        return copy

    def remove(self, entry: Entry) -> None:
        assert entry.location
        _require_writable(entry.folder)
        if S_ISDIR(entry.mode) and self.listing(entry.location):
            raise kernel.error(errno.ENOTEMPTY)
        if self.is_own(entry.location):
            (os.rmdir if S_ISDIR(entry.mode) else os.unlink)(entry.location)
        self._put(entry, None)

    def rename(self, source: Entry, target: Entry) -> None:
        assert source.location
        if f"{self.path_of(target.folder)}/".startswith(f"{self.path_of(source.location)}/"):
            raise kernel.error(errno.EINVAL)
        if target.mode and target.location:
            if f"{self.path_of(source.folder)}/".startswith(f"{self.path_of(target.location)}/"):
                raise kernel.error(errno.ENOTEMPTY)
            if S_ISDIR(source.mode) != S_ISDIR(target.mode):
                raise kernel.error(errno.EISDIR if S_ISDIR(target.mode) else errno.ENOTDIR)
        _require_writable(source.folder)
        _require_writable(target.folder)
        if target.mode:
            self.remove(target)
        self._mark(source.location, with_all_below=S_ISDIR(source.mode))
        self._put(source, None)
        self._put(target, source.location)

    def forget_way_through(self, entry: Entry) -> None:
        if entry.mode and not S_ISREG(entry.mode):
            self._folders.clear()

    def changes(self) -> Iterator[tuple[str, str]]:
        """The path of each file that was written or removed, with the job's copy if there is one."""
        for folder, entries in self._entries.items():
            for name, location in entries.items():
                if not S_ISDIR(_mode(location)):
                    yield _join(self.path_of(folder), name), location if location and self.is_own(location) else ""

    def _folder(self, start: str, path: str, thread: int, links: int) -> Entry:
        key = ("/" if path.startswith("/") else start, path)
        if (entry := self._folders.get(key)) is None:
            entry = self.find(start, path, True, thread, links)
            if not S_ISDIR(entry.mode):
                raise kernel.error(errno.ENOTDIR if entry.mode else errno.ENOENT)
            if not any("/proc/" in f"{each}/" for each in (path, entry.location)):  # each process has its own
                self._folders[key] = entry
        return entry

    def _place(self, location: str) -> tuple[str, str]:
        return self._places.get(location) or os.path.split(location)

    def _put(self, entry: Entry, location: str | None, *, changes_folder: bool = True) -> None:
        self.forget_way_through(entry)
        self._mark(entry.folder)
        if entry.mode and entry.location:
            self._mark(entry.location, with_all_below=S_ISLNK(entry.mode))
        entries = self._entries.setdefault(entry.folder, {})
        entries[entry.name] = location
        if entry.location and self.is_own(entry.location):
            self._places.pop(entry.location, None)
        if location:
            self._places[location] = (entry.folder, entry.name)
        elif not _mode(_join(entry.folder, entry.name)):  # there is nothing to hide
            del entries[entry.name]
        if changes_folder:
            self.changed_at[entry.folder] = time.time_ns()

    def _mark(self, location: str, *, with_all_below: bool = False) -> None:
        """Tells native/untouched.c that the kernel's word on this no longer stands."""
        if not self.is_own(location):
            self._marks[MARKS if with_all_below else os.lstat(location).st_ino % MARKS] = 1

    def _new_location(self, near: str) -> str:
        return self._stores[f"{near}/".startswith(f"{MEMORY}/")] + str(next(self._numbers))


def _join(folder: str, name: str) -> str:
    return f"/{name}" if folder == "/" else f"{folder}/{name}"


def _mode(location: str | None) -> int:
    try:
        return os.lstat(location).st_mode if location else 0
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _require_writable(folder: str) -> None:
    if not os.access(folder, os.W_OK):
        raise kernel.error(errno.EACCES if os.path.exists(folder) else errno.ENOENT)
