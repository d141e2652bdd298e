"""The `overlay` guard: the job gets a root of its own, in which each folder is an overlay on the real one.

Every program works as usual there, and its changes land in the run's folder, under `layers/N/upper`.
"""

import contextlib
import itertools
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from whyoom.core.settings import Settings
from whyoom.launch.guard.kernel import call
from whyoom.launch.guard.plan import MEMORY, Plan, is_within, rule_for

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _UNBINDABLE, _PRIVATE = 0x1000, 0x4000, 0x20000, 0x40000
_MOUNT_SETATTR, _AT_RECURSIVE, _READ_ONLY, _NO_DEVICES = 442, 0x8000, 1, 4
_DETACH = 2
_MOST_LAYERS = 1000
_SOCKETS = "/run"  # a socket cannot be reached through an overlay, so this is made read-only instead
_RULES = dict.fromkeys((_SOCKETS, "/dev"), "read-only")
_RULES |= dict.fromkeys(("/run/media", "/run/lock", MEMORY), "overlay")


def enter(settings: Settings, plan: Plan, outputs: list[str]) -> None:
    """Call between fork and exec. Raises OSError if the kernel, or this machine's layout, does not allow it.

    `outputs` are paths under which the job may want to write.
    """
    start, folder = os.getcwd(), os.path.realpath(settings.folder)
    writable = [project for project in plan.projects if os.access(project, os.W_OK)]
    has_groups = bool(set(os.getgroups()) - {os.getegid()})
    is_root = _unshare()
    call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
    _close_devices(plan)
    root = ""
    if not settings.allow_writes:
        if has_groups and not is_root:
            raise OSError("The namespace cannot name the user's other groups, so their files could not be copied")
        os.setxattr(folder, "user.whyoom", b"")  # an overlay needs these, and without them fails only later
        root = _Root(folder, plan, outputs, "redirect_dir=on" if is_root else "userxattr").build()
    for path, copy in settings.patched:
        call("mount", copy, root + path, None, _BIND, None)
    if root:
        os.chdir(root)
        call("pivot_root", ".", ".")
        call("umount2", ".", _DETACH)
    os.chdir(start)
    for project in writable:
        probe = os.path.join(project, os.path.basename(folder) + "-probe")
        os.mkdir(probe)
        os.rmdir(probe)


def _close_devices(plan: Plan) -> None:
    """The listener cannot see a device behind a link that the job made. One by one, since it may make terminals."""
    for folder, folders, files in os.walk("/dev"):
        folders[:] = [name for name in folders if os.path.join(folder, name) != MEMORY]
        for path in (os.path.join(folder, name) for name in files):
            if not os.path.islink(path) and not plan.may_open(path) and os.access(path, os.R_OK):
                with contextlib.suppress(FileNotFoundError):  # a terminal that was closed meanwhile
                    call("mount", path, path, None, _BIND, None)
                    _restrict(path, _NO_DEVICES)


def _restrict(path: str, how: int, flags: int = 0) -> None:
    attributes = struct.pack("4Q", how, 0, 0, 0)
    call("syscall", _MOUNT_SETATTR, -1, path, flags, attributes, len(attributes))


def uppers(folder: str) -> Iterator[tuple[str, str]]:
    """Each real folder, with the one that holds the job's changes to it."""
    for layer in Path(folder).glob("layers/*/upper"):
        yield os.readlink(layer.with_name("real")), str(layer)


class _Root:
    def __init__(self, folder: str, plan: Plan, outputs: list[str], options: str) -> None:
        self.path = os.path.join(folder, "root")
        self._folder = folder
        self._projects = plan.projects
        self._mounts = _mounts()
        self._rules = _RULES | dict.fromkeys([*plan.real, *map(str, _sockets_and_pipes(plan.allowed))], "real")
        self._rules |= dict.fromkeys(plan.projects, "overlay")
        self._on_the_way = {str(each) for path in (*plan.projects, *outputs) for each in Path(path).parents}
        self._on_the_way |= {path for path in outputs if os.path.isdir(path) and path not in plan.projects}
        self._numbers = itertools.count()
        self._covered: set[str] = set()
        self._options = options

    def build(self) -> str:
        os.mkdir(self.path)
        call("mount", self.path, self.path, None, _BIND, None)
        call("mount", None, self.path, None, _UNBINDABLE, None)  # or binding the run's folder would bring it along
        for path in sorted(filter(os.path.exists, {"/", *self._mounts, *self._rules})):
            outer = rule_for(os.path.dirname(path), self._rules) or "overlay"
            rule = self._rules.get(path, outer)
            if rule == "overlay" and (path in self._mounts or outer != "overlay" or path == "/"):
                self._cover(path)
            elif rule != "overlay" and path in self._rules:
                self._bind(path, read_only=rule == "read-only")
        return self.path

    def _cover(self, path: str) -> None:
        if path in self._covered or self._rules.get(path, "overlay") != "overlay":
            return
        self._covered.add(path)
        if os.path.isdir(path) and not os.statvfs(path).f_flag & os.ST_RDONLY:
            with contextlib.suppress(OSError):
                return self._overlay(path)
            if any(mount != path and is_within(mount, [path]) for mount in self._mounts):
                return self._rebuild(path)
        self._bind(path, read_only=True)

    def _overlay(self, path: str) -> None:
        layer = self._new_layer()
        if path == MEMORY:  # workers pass their batches through it
            call("mount", "tmpfs", layer, "tmpfs", 0, None)
        os.symlink(path, f"{layer}/real")  # and the names are relative, since a path may hold commas and colons
        os.mkdir(f"{layer}/work")
        # The overlay cannot copy up a folder whose owner the namespace does not name, so these are there already.
        for folder in sorted({path, *(each for each in self._on_the_way if is_within(each, [path]))}):
            if os.path.isdir(folder):
                upper = os.path.normpath(f"{layer}/upper/{os.path.relpath(folder, path)}")
                os.makedirs(upper, exist_ok=True)
                os.chmod(upper, os.stat(folder).st_mode | 0o700)
        os.chdir(layer)
        options = f"lowerdir=real,upperdir=upper,workdir=work,volatile,index=off,metacopy=off,{self._options}"
        call("mount", "overlay", self.path + path, "overlay", 0, options)
        os.chmod("work/work", 0o700)  # so that it can be removed

    def _rebuild(self, path: str) -> None:
        """Only root may lay an overlay on a folder with mounts below it. Others get a new one with its entries."""
        if path in self._projects:
            raise OSError(f"The files of {path} would be read-only")
        layer = self._new_layer()
        call("mount", layer, self.path + path, None, _BIND, None)
        for entry in list(os.scandir(path)) if os.access(path, os.X_OK) else ():
            place = os.path.join(layer, entry.name)
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), place)
            elif os.path.exists(entry.path):
                os.mkdir(place) if entry.is_dir() else Path(place).touch()
                self._cover(entry.path)

    def _bind(self, path: str, *, read_only: bool) -> None:
        call("mount", path, self.path + path, None, _BIND | _RECURSIVE, None)
        if read_only:
            _restrict(self.path + path, _READ_ONLY, _AT_RECURSIVE)

    def _new_layer(self) -> str:
        if (number := next(self._numbers)) > _MOST_LAYERS:
            raise RuntimeError("Too many mounts")
        layer = f"{self._folder}/layers/{number}"
        os.makedirs(layer)
        return layer


def _sockets_and_pipes(places: list[str]) -> Iterator[Path]:
    for place in (Path(each) for each in places if not is_within(each, ["/dev", "/sys"])):
        yield from (path for path in (place, *place.rglob("*")) if path.is_socket() or path.is_fifo())


def _unshare() -> bool:
    """Whether the process is the machine's real root, and so needed no user namespace."""
    with contextlib.suppress(OSError):
        call("unshare", _NEW_MOUNTS)
        return Path("/proc/self/uid_map").read_text().split() == ["0", "0", str(2**32 - 1)]
    user, group = os.geteuid(), os.getegid()
    call("unshare", _NEW_USERS | _NEW_MOUNTS)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc/self", name).write_text(text)
    return False


def _mounts() -> set[str]:
    found = set()
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        path = os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), line.split()[4]))
        if b" - autofs " in line and not is_within(path, ("/dev", "/proc", "/sys", "/boot", "/efi")):
            raise OSError(f"What is mounted on demand at {path} would not reach the job")
        found.add(path)
    return found
