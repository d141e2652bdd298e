"""Changes to files, made in the upper tree unless their zone lets them through."""

import errno
import os
import posix
from contextlib import suppress
from stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG, S_ISSOCK

from whyoom.runtime.process.write_guard import tree, zones
from whyoom.runtime.process.write_guard.renaming import move_by_copying
from whyoom.runtime.process.write_guard.tree import Node, error

_COPY_BYTES = 1 << 20


def _require_permission(node: Node) -> None:
    """Refuse what the real run would be refused, since libraries then fall back on another place."""
    if node.lower and not posix.access(node.lower, os.W_OK):
        raise error(errno.EACCES, node.path)


def to_create(node: Node) -> str:
    """Where on disk to make an entry that must not exist yet."""
    if node.mode:
        raise error(errno.EEXIST, node.path)
    if zones.claim(node):
        return zones.real_location(node)
    _require_permission(node.parent)
    place = tree.upper_location(node)
    tree.changed()
    return place


def to_write(node: Node, *, keep: bool = True) -> str:
    """Where on disk to write a file, which may be new. Without `keep`, the caller discards the old contents."""
    if not node.mode:
        return to_create(node)
    if not S_ISREG(node.mode):  # a device or a pipe; or a folder, which the system will refuse
        return tree.location(node)
    if not node.upper:
        _require_permission(node)
    return to_alter(node, keep=keep)


def to_alter(node: Node, *, keep: bool = True) -> str:
    """Where on disk an existing file or link may be changed: a copy, unless it is the job's already."""
    if node.upper or zones.is_real(node):
        return tree.location(node)
    source, spare, place = tree.location(node), tree.spare_location(), tree.upper_location(node)
    try:
        _copy(source, spare, keep)
        with suppress(FileExistsError):  # another process was first, and may have written to its copy since
            posix.link(spare, place, follow_symlinks=False)
    finally:
        with suppress(FileNotFoundError):
            posix.unlink(spare)
    tree.set_mark(node, tree.GONE)  # or the original would be back once native code deletes the copy
    return place


def _copy(source: str, target: str, keep: bool) -> None:
    status = posix.lstat(source)
    if S_ISLNK(status.st_mode):
        posix.symlink(posix.readlink(source), target)
        return
    with open(posix.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as copy:
        if keep and S_ISREG(status.st_mode):
            with open(posix.open(source, os.O_RDONLY), "rb") as original:
                while block := original.read(_COPY_BYTES):
                    if block.count(0) == len(block):  # memory-mapped buffers are mostly holes
                        copy.seek(len(block), os.SEEK_CUR)
                    else:
                        copy.write(block)
                copy.truncate()
    posix.chmod(target, S_IMODE(status.st_mode))
    posix.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def remove(node: Node, *, folder: bool) -> None:
    _require_removable(node, folder=folder)
    # Sockets are made by the system, in the real folder, and their names must be free to bind again.
    if zones.is_real(node) or (S_ISSOCK(node.mode) and not node.upper and node.in_place):
        (posix.rmdir if folder else posix.unlink)(zones.real_location(node))
        if node.mark:
            tree.set_mark(node, None)
    else:
        _require_permission(node.parent)
        if node.lower:
            tree.set_mark(node, tree.GONE)
        if node.upper and folder:
            _remove_upper_folder(node.upper)
        elif node.upper:
            posix.unlink(node.upper)
    tree.changed()


def _require_removable(node: Node, *, folder: bool) -> None:
    if not node.mode:
        raise error(errno.ENOENT, node.path)
    if S_ISDIR(node.mode) != folder:
        raise error(errno.ENOTDIR if folder else errno.EISDIR, node.path)
    if folder and tree.names(node):
        raise error(errno.ENOTEMPTY, node.path)


def _remove_upper_folder(upper: str) -> None:
    marks = f"{upper}/{tree.MARKS}"
    with suppress(FileNotFoundError):
        for name in posix.listdir(marks):
            posix.unlink(f"{marks}/{name}")
        posix.rmdir(marks)
    posix.rmdir(upper)


def rename(source: Node, target: Node) -> None:
    folder = S_ISDIR(source.mode)
    if not source.mode:
        raise error(errno.ENOENT, source.path)
    if source.path == target.path:
        return
    if target.path.startswith(tree.join(source.path, "")):
        raise error(errno.EINVAL, source.path)
    if source.path.startswith(tree.join(target.path, "")):
        raise error(errno.ENOTEMPTY, target.path)
    if target.mode:
        _require_removable(target, folder=folder)
    if zones.is_real(source):
        _rename_real(source, target)
    elif zones.is_real(target):
        move_by_copying(source.path, target.path)
    else:
        _rename_protected(source, target)
    tree.changed()


def _rename_real(source: Node, target: Node) -> None:
    if zones.claim(target):
        posix.rename(zones.real_location(source), zones.real_location(target))
    else:
        place = _vacate(target)
        try:
            posix.rename(zones.real_location(source), place)
        except OSError as failure:
            if failure.errno != errno.EXDEV:
                raise
            move_by_copying(source.path, target.path)
        tree.set_mark(target, tree.GONE)
    if source.mark:
        tree.set_mark(source, None)


def _rename_protected(source: Node, target: Node) -> None:
    _require_permission(source.parent)
    place = _vacate(target)
    if source.upper and not S_ISDIR(source.mode):  # in one step, as those who save through a temporary file rely on
        if source.lower:
            tree.set_mark(source, tree.GONE)
        posix.rename(source.upper, place)
        return
    if source.lower or target.lower:
        tree.set_mark(target, source.lower or tree.GONE)
    if source.upper:
        posix.rename(source.upper, place)
    elif target.upper and not S_ISDIR(target.mode):
        posix.unlink(target.upper)
    if source.lower:
        tree.set_mark(source, tree.GONE)


def _vacate(target: Node) -> str:
    _require_permission(target.parent)
    if target.upper and S_ISDIR(target.mode):
        _remove_upper_folder(target.upper)
    return tree.upper_location(target)
