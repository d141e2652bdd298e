"""Finds what a path means to the job: the real files (lower) with the job's changes (upper) laid over them.

The upper tree repeats the real tree's layout inside the run's folder. An upper file hides the lower one; an upper
folder is merged with it. Each upper folder may hold marks, which are symbolic links named after its entries: a mark
says that the lower entry is gone, is the job's own, or is found elsewhere, so a rename copies nothing.

Throughout this package, `posix` gives the system's calls and `os` the overlay's.
"""

import errno
import mmap
import os
import posix
import sys
from contextlib import suppress
from stat import S_ISDIR, S_ISLNK
from typing import Any, NamedTuple

MARKS = ".whyoom-marks"
GONE = "gone"
OWN = "own"
_ALIASES = "aliases"
_MAX_LINKS = 40
_MAX_REMEMBERED = 4096
_UNCHANGED = bytes(8)


class Node(NamedTuple):
    """One name, which may not exist."""

    path: str  # as the job sees it, absolute and free of links
    parent: Any
    upper: str | None
    lower: str | None
    mode: int  # 0 when there is no such entry
    mark: str | None = None
    own: bool = False  # the job made it, or a folder above it, among the real files

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def in_place(self) -> bool:
        """Whether a real entry stands under this very path."""
        return self.lower == self.path


store = ""
_upper_root: str
_root: Node
# Shared by all processes, and given a new value by each change: it tells when remembered folders are out of date.
_stamp: mmap.mmap
_folders: dict[str, tuple[bytes, Node]] = {}


def begin(folder: str) -> None:
    global store, _upper_root, _root, _stamp
    store = os.path.join(os.path.realpath(folder), "scratch")
    _upper_root = f"{store}/files"
    os.makedirs(_upper_root, exist_ok=True)
    _root = Node("/", None, _upper_root, "/", _mode("/"))
    descriptor = posix.open(f"{store}/stamp", os.O_RDWR | os.O_CREAT, 0o600)
    posix.ftruncate(descriptor, len(_UNCHANGED))
    _stamp = mmap.mmap(descriptor, len(_UNCHANGED))
    posix.close(descriptor)


def untouched() -> bool:
    return _stamp[:] == _UNCHANGED


def changed() -> None:
    _stamp[:] = posix.urandom(len(_UNCHANGED))


def error(code: int, path: object) -> OSError:
    return OSError(code, os.strerror(code), path)


def join(folder: str, name: str) -> str:
    return f"/{name}" if folder == "/" else f"{folder}/{name}"


def seen_as(location: str) -> str:
    """The job's name for a place on disk."""
    if location.startswith(store):
        for root in (_upper_root, f"{store}/{_ALIASES}"):
            if f"{location}/".startswith(f"{root}/"):
                return location[len(root) :] or "/"
    return location


def descriptor_location(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    else:
        posix.fstat(descriptor)  # for the usual error, if it is closed
        return posix.readlink(f"/proc/self/fd/{descriptor}")


def find(path: Any, dir_fd: int | None = None, follow: bool = True) -> Node:
    """Raises as the system would, except that the last name need not exist."""
    text = descriptor_location(path) if isinstance(path, int) else os.fsdecode(path)
    if not text:
        raise error(errno.ENOENT, path)
    if text[0] != "/":
        if dir_fd is not None and not S_ISDIR(posix.fstat(dir_fd).st_mode):
            raise error(errno.ENOTDIR, text)
        text = join(posix.getcwd() if dir_fd is None else descriptor_location(dir_fd), text)
    head, _, name = seen_as(text).rstrip("/").rpartition("/")
    stamp = _stamp[:]
    known_at, folder = _folders.get(head, (None, _root))
    if known_at != stamp:
        folder = _walk(_root, head, True, 0)
        if len(_folders) > _MAX_REMEMBERED:
            _folders.clear()
        if S_ISDIR(folder.mode):
            _folders[head] = (stamp, folder)
    node = _walk(folder, name, follow or text[-1] == "/", 0)
    if text[-1] == "/" and node.mode and not S_ISDIR(node.mode):
        raise error(errno.ENOTDIR, text)
    return node


def _walk(node: Node, path: str, follow: bool, links: int) -> Node:
    names = path.split("/")
    for position, name in enumerate(names, 1):
        if not S_ISDIR(node.mode):
            raise error(errno.ENOTDIR if node.mode else errno.ENOENT, node.path)
        if name == "..":
            node = node.parent or node
        elif name not in ("", "."):
            node = child(node, name)
            if S_ISLNK(node.mode) and (follow or position < len(names)):
                node = _follow(node, links + 1)
    return node


def _follow(link: Node, links: int) -> Node:
    if link.path.startswith("/proc/"):  # these links lead to things that have no path, such as pipes
        return link._replace(mode=posix.stat(link.path).st_mode)
    if links > _MAX_LINKS:
        raise error(errno.ELOOP, link.path)
    target = seen_as(posix.readlink(location(link)))
    return _walk(_root if target[0] == "/" else link.parent, target.rstrip("/"), True, links)


def child(folder: Node, name: str) -> Node:
    upper = mark = None
    upper_mode = 0
    lower = folder.lower and join(folder.lower, name)
    if folder.upper:
        upper = f"{folder.upper}/{name}"
        upper_mode = _mode(upper)
        with suppress(FileNotFoundError, NotADirectoryError):
            mark = posix.readlink(f"{folder.upper}/{MARKS}/{name}")
        if mark and mark != OWN:
            lower = None if mark == GONE else mark
    lower_mode = _mode(lower) if lower else 0
    return Node(
        join(folder.path, name),
        folder,
        upper if upper_mode else None,
        lower if lower_mode else None,
        upper_mode or lower_mode,
        mark,
        folder.own or mark == OWN,
    )


def _mode(location: str) -> int:
    try:
        return posix.lstat(location).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


def location(node: Node) -> str:
    """Where on disk to read an entry. A folder's location always tells its path, as descriptors and `chdir` need."""
    if S_ISDIR(node.mode):
        return node.path if node.in_place else upper_folder(node)
    found = node.upper or node.lower
    if found is None:
        raise error(errno.ENOENT, node.path)
    return found


def alias(node: Node) -> str:
    """A name for a renamed real file that works inside the overlay, where its old name is gone, and outside."""
    place = store
    for name in f"{_ALIASES}{node.path}".split("/"):
        with suppress(FileExistsError):
            posix.mkdir(place)
        place = f"{place}/{name}"
    _set_link(place, location(node))
    return place


def _set_link(place: str, target: str) -> None:
    spare = spare_location()
    posix.symlink(target, spare)
    posix.rename(spare, place)


def leads_to(given: Any, place: str) -> bool:
    """Whether code that knows nothing of the overlay finds this place under the given path."""
    try:
        return os.path.samestat(posix.stat(given), posix.stat(place))
    except OSError:
        return False


def names(folder: Node) -> list[str]:
    if not S_ISDIR(folder.mode):
        raise error(errno.ENOTDIR if folder.mode else errno.ENOENT, folder.path)
    found = dict.fromkeys(posix.listdir(folder.lower) if folder.lower else ())
    if folder.upper:
        upper = posix.listdir(folder.upper)
        for name in posix.listdir(f"{folder.upper}/{MARKS}") if MARKS in upper else ():
            if child(folder, name).mode:
                found[name] = None
            else:
                found.pop(name, None)
        found.update(dict.fromkeys(name for name in upper if name != MARKS))
    return list(found)


def upper_folder(folder: Node) -> str:
    """The folder's counterpart in the upper tree, made if need be."""
    if folder.upper:
        return folder.upper
    made = upper_location(folder)
    with suppress(FileExistsError):
        posix.mkdir(made)
    changed()
    return made


def upper_location(node: Node) -> str:
    return f"{upper_folder(node.parent)}/{node.name}"


def spare_location() -> str:
    """For preparing an entry that other processes must see whole or not at all."""
    return f"{store}/{posix.urandom(8).hex()}"


def set_mark(node: Node, mark: str | None) -> None:
    marks = f"{upper_folder(node.parent)}/{MARKS}"
    if mark is None:
        with suppress(FileNotFoundError):
            posix.unlink(f"{marks}/{node.name}")
    else:
        with suppress(FileExistsError):
            posix.mkdir(marks)
        _set_link(f"{marks}/{node.name}", mark)
    changed()
