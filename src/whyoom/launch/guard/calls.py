"""The system calls that the guard looks at, and the seccomp filter that stops a process at each of them."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterable
from typing import NamedTuple

from whyoom.launch.guard import kernel

HERE = -100  # AT_FDCWD
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
NO_FOLLOW, EMPTY_PATH = 0x100, 0x1000  # AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH

Where = tuple[int | None, int | None]  # the arguments that hold a folder's descriptor, and a path from there


class Kind(NamedTuple):
    numbers: tuple[int | None, int]  # on 64-bit Arm, and on x86-64
    action: str
    paths: tuple[Where, ...] = ()
    flags: int | None = None  # the argument that holds them
    follows: bool = True  # a last symbolic link, unless the flags say otherwise


_PLAIN, _AT, _OPENED = ((None, 0),), ((0, 1),), ((0, None),)
_OPENING = {
    "open": Kind((None, 2), "open", _PLAIN, 1),
    "openat": Kind((56, 257), "open", _AT, 2),
    "creat": Kind((None, 85), "open", _PLAIN),
}
REACHING = _OPENING | {
    "connect": Kind((203, 42), "address"),
    "bind": Kind((200, 49), "address"),
    "sendto": Kind((206, 44), "address"),
    "sendmsg": Kind((211, 46), "address"),
    "sendmmsg": Kind((269, 307), "address"),
}
ON_FILES = _OPENING | {
    "stat": Kind((None, 4), "status", _PLAIN),
    "lstat": Kind((None, 6), "status", _PLAIN, follows=False),
    "newfstatat": Kind((79, 262), "status", _AT, 3),
    "statx": Kind((291, 332), "look", _AT, 2),
    "statfs": Kind((43, 137), "look", _PLAIN),
    "access": Kind((None, 21), "look", _PLAIN),
    "faccessat": Kind((48, 269), "look", _AT),
    "faccessat2": Kind((439, 439), "look", _AT, 3),
    "chdir": Kind((49, 80), "look", _PLAIN),
    "execve": Kind((221, 59), "execute", _PLAIN),
    "execveat": Kind((281, 322), "look", _AT, 4),
    "inotify_add_watch": Kind((27, 254), "look", ((None, 1),)),
    "getxattr": Kind((8, 191), "look", _PLAIN),
    "lgetxattr": Kind((9, 192), "look", _PLAIN, follows=False),
    "listxattr": Kind((11, 194), "look", _PLAIN),
    "llistxattr": Kind((12, 195), "look", _PLAIN, follows=False),
    "readlink": Kind((None, 89), "read_link", _PLAIN, follows=False),
    "readlinkat": Kind((78, 267), "read_link", _AT, follows=False),
    "getcwd": Kind((17, 79), "working_folder"),
    "getdents64": Kind((61, 217), "list"),
    "mkdir": Kind((None, 83), "make", _PLAIN, follows=False),
    "mkdirat": Kind((34, 258), "make", _AT, follows=False),
    "mknod": Kind((None, 133), "make", _PLAIN, follows=False),
    "mknodat": Kind((33, 259), "make", _AT, follows=False),
    "symlink": Kind((None, 88), "make", ((None, 1),), follows=False),
    "symlinkat": Kind((36, 266), "make", ((1, 2),), follows=False),
    "link": Kind((None, 86), "link", ((None, 0), (None, 1)), follows=False),
    "linkat": Kind((37, 265), "link", ((0, 1), (2, 3)), 4, follows=False),
    "unlink": Kind((None, 87), "remove", _PLAIN, follows=False),
    "rmdir": Kind((None, 84), "remove", _PLAIN, follows=False),
    "unlinkat": Kind((35, 263), "remove", _AT, 2, follows=False),
    "rename": Kind((None, 82), "rename", ((None, 0), (None, 1)), follows=False),
    "renameat": Kind((38, 264), "rename", ((0, 1), (2, 3)), follows=False),
    "renameat2": Kind((276, 316), "rename", ((0, 1), (2, 3)), 4, follows=False),
    "truncate": Kind((45, 76), "alter", _PLAIN),
    "chmod": Kind((None, 90), "alter", _PLAIN),
    "fchmod": Kind((52, 91), "alter", _OPENED),
    "fchmodat": Kind((53, 268), "alter", _AT),
    "fchmodat2": Kind((452, 452), "alter", _AT, 3),
    "chown": Kind((None, 92), "alter", _PLAIN),
    "lchown": Kind((None, 94), "alter", _PLAIN, follows=False),
    "fchown": Kind((55, 93), "alter", _OPENED),
    "fchownat": Kind((54, 260), "alter", _AT, 4),
    "utime": Kind((None, 132), "alter", _PLAIN),
    "utimes": Kind((None, 235), "alter", _PLAIN),
    "futimesat": Kind((None, 261), "alter", _AT),
    "utimensat": Kind((88, 280), "alter", _AT, 3),
    "setxattr": Kind((5, 188), "alter", _PLAIN),
    "lsetxattr": Kind((6, 189), "alter", _PLAIN, follows=False),
    "fsetxattr": Kind((7, 190), "alter", _OPENED),
    "removexattr": Kind((14, 197), "alter", _PLAIN),
    "lremovexattr": Kind((15, 198), "alter", _PLAIN, follows=False),
    "fremovexattr": Kind((16, 199), "alter", _OPENED),
}
# These would pass the guard by: io_uring_setup, openat2, and all that are newer than the table. Programs do without.
_MISSING, _NEWEST = (425, 437), 462

IS_X86 = os.uname().machine == "x86_64"
_KINDS = REACHING | ON_FILES
_NAMES = {kind.numbers[IS_X86]: name for name, kind in _KINDS.items()}
_ARCHITECTURE, _SECCOMP = (0xC000003E, 317) if IS_X86 else (0xC00000B7, 277)

_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_RUN, _NOTIFY, _TRACE, _FAIL = 0x7FFF0000, 0x7FC00000, 0x7FF00000, 0x50000
_ARGUMENTS = 16  # where they begin in `seccomp_data`
_PASS, MARKS = 0x57594F4D, 1 << 20  # see native/untouched.c
_NO_NEW_PRIVILEGES, _SET_FILTER = 38, 1
_KEEP_SPECULATING, _WITH_LISTENER, _UNINTERRUPTED = 4, 8, 32
_PATH_MAX = 4096


class Call:
    """One that a thread of the job is stopped at."""

    def __init__(self, thread: int, number: int, arguments: list[int]) -> None:
        self.thread = thread
        self.name = _NAMES[number]
        self.kind = _KINDS[self.name]
        self.arguments = arguments

    def integer(self, index: int) -> int:
        return ctypes.c_int(self.arguments[index]).value

    @property
    def flags(self) -> int:
        if self.name == "creat":
            return os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        return 0 if self.kind.flags is None else self.integer(self.kind.flags)

    def read(self, address: int, size: int) -> bytes:
        return kernel.read_memory(self.thread, address, size)

    def path(self, where: Where) -> tuple[str, str]:
        """The folder that it starts from, and the path. That is empty if the call is about the descriptor itself."""
        folder, index = where
        address = 0 if index is None else self.arguments[index]
        path = os.fsdecode(self.read(address, _PATH_MAX).partition(b"\0")[0]) if address else ""
        return "/" if path.startswith("/") else self.opened(HERE if folder is None else self.integer(folder)), path

    def opened(self, descriptor: int) -> str:
        try:
            return os.readlink(f"/proc/{self.thread}/" + ("cwd" if descriptor == HERE else f"fd/{descriptor}"))
        except FileNotFoundError:
            raise kernel.error(errno.EBADF) from None


def stop_for_tracer(names: Iterable[str]) -> None:
    """From now on, in this thread and all that it starts."""
    _install(names, _TRACE, 0 if os.uname().release.startswith(("3.", "4.")) else _KEEP_SPECULATING)


def stop_for_listener() -> int:
    """As `stop_for_tracer`, for the calls that reach out. Gives the descriptor to listen on."""
    return _install(REACHING, _NOTIFY, _KEEP_SPECULATING | _WITH_LISTENER | _UNINTERRUPTED)


def _install(names: Iterable[str], stop: int, flags: int) -> int:
    missing, run = (_RETURN, 0, 0, _FAIL | errno.ENOSYS), (_RETURN, 0, 0, _RUN)
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURE), missing]
    steps += [(_LOAD, 0, 0, 0), (_IF_ABOVE, 0, 1, _NEWEST), missing]
    for absent in _MISSING:
        steps += [(_IF_EQUAL, 0, 1, absent), missing]
    for name in names:
        kind, body = _KINDS[name], [(_RETURN, 0, 0, stop)]
        flags_at = _ARGUMENTS + 8 * (kind.flags or 0)
        if name == "sendto":  # with an address, and so its length
            body = [(_LOAD, 0, 0, _ARGUMENTS + 8 * 5), (_IF_EQUAL, 1, 0, 0), *body, run]
        elif name == "newfstatat":  # not as `fstat`
            body = [(_LOAD, 0, 0, flags_at), (_IF_EQUAL, 1, 0, EMPTY_PATH), *body, run]
        elif name in ("open", "openat") and stop == _NOTIFY:  # what may be a device
            body = [(_LOAD, 0, 0, flags_at), (_IF_ANY_BIT, 1, 0, os.O_DIRECTORY | os.O_PATH), *body, run]
        if name in ("newfstatat", "openat"):
            body = [(_LOAD, 0, 0, _ARGUMENTS + 4), (_IF_EQUAL, 0, 1, _PASS), run, *body]
        if (number := kind.numbers[IS_X86]) is not None:
            steps += [(_IF_EQUAL, 0, len(body), number), *body]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in (*steps, run)))
    kernel.call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    return kernel.call(
        "syscall", _SECCOMP, _SET_FILTER, flags, struct.pack("HP", len(steps) + 1, ctypes.addressof(code))
    )
