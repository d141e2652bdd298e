"""The first guard: the job gets a root of its own, in which each folder is an overlay on the real one.

Every program works as usual there, and its changes land in the run's folder, under `layers/N/upper`.
"""

import contextlib
import itertools
import os
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from whyoom.launch.guard.kernel import call
from whyoom.runtime.process.write_guard.plan import SYSTEM, Plan, is_within, rule_for

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _UNBINDABLE, _PRIVATE = 0x1000, 0x4000, 0x20000, 0x40000
_MOUNT_SETATTR, _AT_RECURSIVE, _READ_ONLY = 442, 0x8000, 1
_DETACH = 2
_MOST_LAYERS = 1000
_SOCKETS = "/run"  # a socket cannot be reached through an overlay, so this is made read-only instead
_DISKS = "/run/media"


def enter(folder: str, plan: Plan, outputs: list[str], patched: Sequence[tuple[str, str]] = ()) -> None:
    """Call between fork and exec. Raises OSError if the kernel, or this machine's layout, does not allow it.

    `outputs` are paths under which the job may want to write. `patched` are files, each with a copy to show for it.
    """
    start = os.getcwd()
    writable = [project for project in plan.projects if os.access(project, os.W_OK)]
    os.setxattr(folder, "user.whyoom", b"")  # an overlay needs these, and without them fails only later
    root = _Root(folder, plan, outputs)
    root.build()
    for device in plan.hidden:
        call("mount", os.devnull, root.path + device, None, _BIND, None)
    for path, copy in patched:
        call("mount", copy, root.path + path, None, _BIND, None)
    os.chdir(root.path)
    call("pivot_root", ".", ".")
    call("umount2", ".", _DETACH)
    os.chdir(start)
    for project in writable:  # fails if it has a group that is not the user's first, which the namespace cannot name
        probe = os.path.join(project, os.path.basename(folder) + "-probe")
        os.mkdir(probe)
        os.rmdir(probe)


def uppers(folder: str) -> Iterator[tuple[str, str]]:
    """Each real folder, with the one that holds the job's changes to it."""
    for layer in Path(folder).glob("layers/*/upper"):
        yield os.readlink(layer.with_name("real")), str(layer)


class _Root:
    def __init__(self, folder: str, plan: Plan, outputs: list[str]) -> None:
        self.path = os.path.join(folder, "root")
        self._folder = folder
        self._projects = plan.projects
        self._mounts = _mounts()
        self._rules = {_SOCKETS: "read-only", _DISKS: "overlay"} | dict.fromkeys(plan.real, "real")
        self._rules |= dict.fromkeys(plan.projects, "overlay")
        self._on_the_way = {str(each) for path in (*plan.projects, *outputs) for each in Path(path).parents}
        self._on_the_way |= {path for path in outputs if os.path.isdir(path) and path not in plan.projects}
        self._numbers = itertools.count()
        self._covered: set[str] = set()
        self._options = ""

    def build(self) -> None:
        self._options = "redirect_dir=on" if _unshare() else "userxattr"
        call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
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
            attributes = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
            call("syscall", _MOUNT_SETATTR, -1, self.path + path, _AT_RECURSIVE, attributes, len(attributes))

    def _new_layer(self) -> str:
        if (number := next(self._numbers)) > _MOST_LAYERS:
            raise RuntimeError("Too many mounts")
        layer = f"{self._folder}/layers/{number}"
        os.makedirs(layer)
        return layer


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
        if b" - autofs " in line and not is_within(path, (*SYSTEM, "/boot", "/efi")):
            raise OSError(f"What is mounted on demand at {path} would not reach the job")
        found.add(path)
    return found
