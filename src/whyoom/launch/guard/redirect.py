"""What a traced call comes to: it is led to its file's location in the tree, or answered from there."""

import errno
import itertools
import os
import struct
from collections import deque
from stat import S_ISDIR, S_ISLNK, S_ISREG, S_IXUSR

from whyoom.launch.guard import kernel
from whyoom.launch.guard.addresses import address_arguments, socket_path, unix_address
from whyoom.launch.guard.calls import EMPTY_PATH, HERE, IS_X86, NO_FOLLOW, WRITING, Where
from whyoom.launch.guard.reach import Reach
from whyoom.launch.guard.tracer import Traced
from whyoom.launch.guard.tree import Entry, Tree

_A_FOLDER, _FOLLOW, _NO_REPLACE = 0x200, 0x400, 1  # AT_REMOVEDIR, AT_SYMLINK_FOLLOW, RENAME_NOREPLACE
_LSEEK = 8 if IS_X86 else 62
_SHEBANG = 256
_MODIFIED = 88  # where `struct stat` has that time
_LISTED = struct.Struct("=QqHB")  # `linux_dirent64`, before the name


class Redirect:
    def __init__(self, tree: Tree, reach: Reach) -> None:
        self._tree = tree
        self._reach = reach
        self._unlisted: dict[tuple[int, int, str], deque[tuple[str, int, int]]] = {}

    def handle(self, call: Traced) -> None:
        getattr(self, f"_{call.kind.action}")(call)

    def _look(self, call: Traced) -> Entry | None:
        where = call.kind.paths[0]
        if entry := self._find(call, where, call.kind.follows and not call.flags & NO_FOLLOW):
            self._lead(call, where, entry, entry.location)
        return entry

    def _status(self, call: Traced) -> None:
        # Python finds a new module only in a folder whose time has changed.
        if (entry := self._look(call)) and (changed := self._tree.changed_at.get(entry.location or "")):
            address = call.arguments[2 if call.name == "newfstatat" else 1] + _MODIFIED
            time = struct.pack("2q", *divmod(changed, 10**9))
            call.on_success = lambda: kernel.write_memory(call.thread, address, time)

    def _execute(self, call: Traced) -> None:
        """The kernel would hand a script's interpreter its location, where the script looks for its neighbours."""
        entry = self._look(call)
        if not (call.changed and entry and entry.location and S_ISREG(entry.mode) and entry.mode & S_IXUSR):
            return
        with open(entry.location, "rb") as file:
            line = file.readline(_SHEBANG)
        if line.startswith(b"#!") and (words := line[2:].strip().split(None, 1)):
            pointers = [*(call.place(word + b"\0") for word in words), call.arguments[0]]
            for index in itertools.count(1):
                pointers += struct.unpack("Q", call.read(call.arguments[1] + 8 * index, 8))
                if not pointers[-1]:
                    break
            program = self._tree.find(call.opened(HERE), os.fsdecode(words[0]), True, call.thread)
            call.point(0, os.fsencode(program.location or "") + b"\0")
            call.point(1, struct.pack(f"{len(pointers)}Q", *pointers))

    def _read_link(self, call: Traced) -> None:
        entry = self._look(call)
        if entry and entry.location and entry.folder.startswith("/proc/") and S_ISLNK(entry.mode):
            buffer = 2 if call.name == "readlinkat" else 1
            path = os.fsencode(self._tree.path_of(os.readlink(entry.location)))[: call.integer(buffer + 1)]
            kernel.write_memory(call.thread, call.arguments[buffer], path)
            call.answer(len(path))

    def _working_folder(self, call: Traced) -> None:
        if (path := self._tree.path_of(location := call.opened(HERE))) != location:
            if len(text := os.fsencode(path) + b"\0") > call.arguments[1]:
                raise kernel.error(errno.ERANGE)
            kernel.write_memory(call.thread, call.arguments[0], text)
            call.answer(len(text))

    def _list(self, call: Traced) -> None:
        descriptor = call.integer(0)
        if not self._tree.differs(folder := call.opened(descriptor)):
            return
        key = (kernel.process_of(call.thread), descriptor, folder)
        with open(f"/proc/{call.thread}/fdinfo/{descriptor}") as facts:
            if facts.readline().split() == ["pos:", "0"]:
                status = os.stat(folder)
                dots = [(name, status.st_ino, status.st_mode) for name in (".", "..")]
                self._unlisted[key] = deque(dots + self._tree.listing(folder))
        if (unlisted := self._unlisted.get(key)) is None:  # the kernel began this listing
            return
        records = b""
        while unlisted and len(records) + len(record := _record(*unlisted[0])) <= call.integer(2):
            records += record
            unlisted.popleft()
        kernel.write_memory(call.thread, call.arguments[1], records)
        call.changed = {1: 1, 2: os.SEEK_SET}  # off the start, to tell the next call from a new listing
        call.answer(len(records), running=_LSEEK)

    def _open(self, call: Traced) -> None:
        where, flags = call.kind.paths[0], call.flags
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        if not (entry := self._find(call, where, not (flags & os.O_NOFOLLOW or exclusive))):
            return
        location = entry.location
        if location and not flags & os.O_PATH and not S_ISDIR(entry.mode):
            if flags & WRITING or (entry.mode and not S_ISREG(entry.mode)):
                self._reach.open(call, location)
            if flags & WRITING and S_ISREG(entry.mode) and not exclusive and os.access(location, os.W_OK):
                location = self._tree.to_change(entry, contents=not flags & os.O_TRUNC)
        if not entry.mode and flags & os.O_CREAT:
            location = self._tree.to_make(entry)
        self._lead(call, where, entry, location)

    def _make(self, call: Traced) -> None:
        where = call.kind.paths[-1]
        entry = self._require(call, where)
        if entry.mode:
            raise kernel.error(errno.EEXIST)
        self._lead(call, where, entry, self._tree.to_make(entry))

    def _link(self, call: Traced) -> None:
        where = call.kind.paths[0]
        if source := self._find(call, where, bool(call.flags & _FOLLOW)):
            is_file = S_ISREG(source.mode) or S_ISLNK(source.mode)
            if not is_file:
                raise kernel.error(errno.EPERM if source.mode else errno.ENOENT)
            self._lead(call, where, source, self._tree.to_change(source))
        elif os.path.lexists(opened := call.path(where)[0]) and not self._is_changeable(call, opened):
            raise kernel.error(errno.EXDEV)  # or the job could write to a real file by its new name
        self._make(call)

    def _alter(self, call: Traced) -> None:
        where = call.kind.paths[0]
        entry = self._find(call, where, call.kind.follows and not call.flags & NO_FOLLOW)
        if entry is None:
            if (opened := call.path(where)[0]).startswith("/") and not self._is_changeable(call, opened):
                call.answer(0)
        elif entry.location and (S_ISREG(entry.mode) or S_ISLNK(entry.mode)):
            self._lead(call, where, entry, self._tree.to_change(entry))
        elif entry.location and entry.mode and not self._is_changeable(call, entry.location):
            call.answer(-errno.EISDIR if call.name == "truncate" else 0)  # an old folder keeps its mode and times
        else:
            self._lead(call, where, entry, entry.location)

    def _remove(self, call: Traced) -> None:
        where = call.kind.paths[0]
        entry = self._require(call, where)
        if self._tree.is_real(entry):
            self._tree.forget_way_through(entry)
            return self._lead(call, where, entry, entry.location)
        if not entry.mode:
            raise kernel.error(errno.ENOTDIR if os.path.isfile(entry.folder) else errno.ENOENT)
        if S_ISDIR(entry.mode) != (call.name == "rmdir" or bool(call.flags & _A_FOLDER)):
            raise kernel.error(errno.EISDIR if S_ISDIR(entry.mode) else errno.ENOTDIR)
        self._tree.remove(entry)
        call.answer(0)

    def _rename(self, call: Traced) -> None:
        source, target = entries = [self._require(call, where) for where in call.kind.paths]
        if all(map(self._tree.is_real, entries)):
            for where, entry in zip(call.kind.paths, entries, strict=True):
                self._tree.forget_way_through(entry)
                self._lead(call, where, entry, entry.location)
        elif not source.mode:
            raise kernel.error(errno.ENOENT)
        elif any(map(self._tree.is_real, entries)):
            raise kernel.error(errno.EXDEV)
        elif call.flags & ~_NO_REPLACE:
            raise kernel.error(errno.EINVAL)
        elif call.flags and target.mode:
            raise kernel.error(errno.EEXIST)
        else:
            if source.location != target.location:
                self._tree.rename(source, target)
            call.answer(0)

    def _address(self, call: Traced) -> None:
        if (path := socket_path(call)) is None:
            return self._reach.send(call)
        entry = self._tree.find(call.opened(HERE), path, call.name != "bind", call.thread)
        location = entry.location
        if call.name == "bind" and not entry.mode:
            self._reach.bound.add(location := self._tree.to_make(entry))
        elif location is None:
            raise kernel.error(errno.ENOENT)
        elif call.name != "bind":
            self._reach.connect(call, location)
        if (entry.diverted or location != entry.location) and (index := address_arguments(call)):
            call.point(index, address := unix_address(location))
            call.changed[index + 1] = len(address)

    def _is_changeable(self, call: Traced, location: str) -> bool:
        return self._tree.is_own(location) or self._tree.is_real(self._tree.find("/", location, False, call.thread))

    def _find(self, call: Traced, where: Where, follow: bool) -> Entry | None:
        """None if the call is about a descriptor."""
        start, path = call.path(where)
        if not path:
            if where[1] is not None and call.arguments[where[1]] and not call.flags & EMPTY_PATH:
                raise kernel.error(errno.ENOENT)
            return None
        if not path.endswith(("/", "/.")):
            return self._tree.find(start, path, follow, call.thread)
        entry = self._tree.find(start, path, follow or call.kind.action in ("look", "status", "open"), call.thread)
        if entry.mode and not S_ISDIR(entry.mode) and call.kind.action != "make":
            raise kernel.error(errno.ENOTDIR)
        return entry

    def _require(self, call: Traced, where: Where) -> Entry:
        if entry := self._find(call, where, False):
            return entry
        raise kernel.error(errno.ENOENT)

    def _lead(self, call: Traced, where: Where, entry: Entry, location: str | None) -> None:
        if location is None:
            raise kernel.error(errno.ENOENT)
        if where[1] is not None and (entry.diverted or location != entry.location):
            call.point(where[1], os.fsencode(location) + b"\0")


def _record(name: str, inode: int, mode: int) -> bytes:
    text = os.fsencode(name)
    size = (_LISTED.size + len(text) + 8) & -8
    return (_LISTED.pack(inode, 1, size, mode >> 12) + text).ljust(size, b"\0")
