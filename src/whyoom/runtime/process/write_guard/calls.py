"""Puts the overlay behind `open` and the calls in `os`, on which the rest of the standard library is built."""

import _io
import builtins
import errno
import io
import os
import posix
import sys
from collections.abc import Callable
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Any

from whyoom.runtime.process import patches
from whyoom.runtime.process.write_guard import changes, listing, tree, zones

Call = Callable[..., Any]

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_EXCLUSIVE = os.O_CREAT | os.O_EXCL


def os_open(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
    if not flags & _WRITING and tree.untouched():
        return posix.open(path, flags, mode, dir_fd=dir_fd)
    exclusive = flags & _EXCLUSIVE == _EXCLUSIVE
    node = tree.find(os.fspath(path), dir_fd, follow=not (exclusive or flags & os.O_NOFOLLOW))
    if exclusive:
        place = changes.to_create(node)
    elif (flags & os.O_CREAT and not node.mode) or (node.mode and flags & _WRITING & ~os.O_CREAT):
        place = changes.to_write(node, keep=not flags & os.O_TRUNC)
    else:
        place = tree.location(node)
    return posix.open(place, flags, mode)


def _opener(path: Any, flags: int) -> int:
    return os_open(path, flags, 0o666)


def _open(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Call | None = None,
) -> Any:
    # Through an opener, the file keeps the name that the script gave it.
    return _io.open(file, mode, buffering, encoding, errors, newline, closefd, opener or _opener)


class _LikeFileIO(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _io.FileIO) if cls is FileIO else super().__instancecheck__(instance)


class FileIO(_io.FileIO, metaclass=_LikeFileIO):  # type: ignore[metaclass]
    def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Call | None = None) -> None:
        super().__init__(file, mode, closefd, opener or _opener)


def _reading(call: Call, follow: bool = True) -> Call:
    def read(path: Any, *args: Any, **options: Any) -> Any:
        if isinstance(path, int) or tree.untouched():
            return call(path, *args, **options)
        place = tree.location(tree.find(path, options.pop("dir_fd", None), options.get("follow_symlinks", follow)))
        return call(os.fsencode(place) if isinstance(path, bytes) else place, *args, **options)

    return read


def _access(path: Any, mode: int, **options: Any) -> bool:
    try:
        return bool(_reading(posix.access)(path, mode, **options))
    except OSError:
        return False


def _altering(call: Call, follow: bool = True) -> Call:
    """For calls that change an entry's attributes, whether they name it by path or by descriptor."""

    def alter(path: Any, *args: Any, **options: Any) -> Any:
        if isinstance(path, int):
            place = tree.descriptor_location(path)
            if tree.seen_as(place) != place or not posix.access(place, os.F_OK):
                return call(path, *args, **options)
        node = tree.find(path, options.pop("dir_fd", None), options.get("follow_symlinks", follow))
        if not node.mode or S_ISREG(node.mode) or S_ISLNK(node.mode):
            return call(changes.to_alter(node), *args, **options)
        if not node.lower or not S_ISDIR(node.mode) or zones.is_real(node):
            return call(tree.location(node), *args, **options)
        return None  # a real folder keeps its attributes

    return alter


def _creating(call: Call) -> Call:
    def create(path: Any, *args: Any, dir_fd: int | None = None, **options: Any) -> None:
        call(changes.to_create(tree.find(path, dir_fd, follow=False)), *args, **options)

    return create


def _removing(*, folder: bool) -> Call:
    def remove(path: Any, *, dir_fd: int | None = None) -> None:
        changes.remove(tree.find(path, dir_fd, follow=False), folder=folder)

    return remove


def _rename(src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
    changes.rename(tree.find(src, src_dir_fd, follow=False), tree.find(dst, dst_dir_fd, follow=False))


def _symlink(src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None) -> None:
    posix.symlink(src, changes.to_create(tree.find(dst, dir_fd, follow=False)))


def _link(
    src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None, follow_symlinks: bool = True
) -> None:
    source = tree.find(src, src_dir_fd, follow_symlinks)
    if S_ISDIR(source.mode):
        raise tree.error(errno.EPERM, src)
    place = changes.to_create(tree.find(dst, dst_dir_fd, follow=False))
    # A link to the real file would be a way to write to it.
    posix.link(changes.to_alter(source), place, follow_symlinks=follow_symlinks)


def _truncate(path: Any, length: int) -> None:
    if not isinstance(path, int):
        node = tree.find(path)
        path = changes.to_write(node, keep=length > 0) if node.mode else tree.location(node)
    posix.truncate(path, length)


def _getcwd() -> str:
    return tree.seen_as(posix.getcwd())


def _replacements() -> dict[str, Call]:
    found: dict[str, Call] = {
        "open": os_open,
        "access": _access,
        "listdir": listing.listdir,
        "scandir": listing.scandir,
        "getcwd": _getcwd,
        "getcwdb": lambda: os.fsencode(_getcwd()),
        "rename": _rename,
        "replace": _rename,
        "remove": _removing(folder=False),
        "unlink": _removing(folder=False),
        "rmdir": _removing(folder=True),
        "symlink": _symlink,
        "link": _link,
        "truncate": _truncate,
        "fchmod": _altering(posix.chmod),
        "fchown": _altering(posix.chown),
    }
    families: list[tuple[str, Callable[[Call], Call]]] = [
        ("stat statvfs pathconf chdir getxattr", _reading),
        ("lstat readlink", lambda call: _reading(call, follow=False)),
        ("listxattr", lambda call: lambda path=".", **options: _reading(call)(path, **options)),
        ("chmod chown chflags utime setxattr removexattr", _altering),
        ("lchmod lchown lchflags", lambda call: _altering(call, follow=False)),
        ("mkdir mkfifo mknod", _creating),
    ]
    for names, wrap in families:
        found |= {name: wrap(getattr(posix, name)) for name in names.split() if hasattr(posix, name)}
    return found


class _Builtin(staticmethod):  # type: ignore[type-arg]
    """Like the function that it replaces, it does not become a method in a class, and is pickled by name."""

    def __init__(self, call: Call, module: str, name: str) -> None:
        paths = ("filename", "filename2") if name in ("rename", "replace", "link", "symlink") else ("filename",)

        def builtin(*args: Any, **options: Any) -> Any:
            try:
                return call(*args, **options)
            except OSError as failure:  # in the script's own terms: its paths, and none of our frames
                for attribute, path in zip(paths, args if failure.filename else (), strict=False):
                    setattr(failure, attribute, os.fspath(path) if isinstance(path, os.PathLike) else path)
                failure.__traceback__ = None
                raise

        super().__init__(builtin)
        self.__dict__.update(__module__=module, __name__=name, __qualname__=name)

    def __reduce__(self) -> str:
        return self.__name__


def install() -> None:
    swaps: dict[int, Any] = {
        id(_io.open): _Builtin(_open, "io", "open"),
        id(_io.open_code): _Builtin(lambda path: _open(path, "rb"), "io", "open_code"),
    }
    abilities = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids)
    for name, call in _replacements().items():
        original = getattr(posix, name)
        swaps[id(original)] = replacement = _Builtin(call, "os", name)
        for able in abilities:
            if original in able:
                able.add(replacement)
    patches.replace(io, "FileIO", FileIO)
    # Modules that are already imported may hold the originals under names of their own.
    holders: list[Any] = [builtins, *sys.modules.values()]
    holders += [getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)]  # Python 3.10
    holders += [getattr(sys.modules.get("glob"), "_StringGlobber", None)]  # Python 3.13
    for holder in holders:
        if type(holder) in (type(sys), type) and holder not in (posix, _io):
            for name, value in list(vars(holder).items()):
                original = value.__func__ if type(value) is staticmethod else value
                if id(original) in swaps:
                    patches.replace(holder, name, swaps[id(original)])
