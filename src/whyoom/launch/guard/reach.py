"""What a job may reach: its own processes, downloads, and what `--allow` names. Its methods raise OSError to refuse."""

import contextlib
import errno
import json
import os
import re
import signal
import socket
import struct
import sys
from collections.abc import Mapping
from pathlib import Path
from stat import S_ISBLK, S_ISCHR, S_ISFIFO, S_ISREG, S_ISSOCK
from typing import NoReturn

from whyoom.core import targets
from whyoom.core.settings import Settings
from whyoom.launch.guard import addresses, kernel, owners
from whyoom.launch.guard.calls import IS_X86, Call
from whyoom.launch.guard.hosts import Hosts
from whyoom.launch.guard.plan import CUDA_DEVICE, Plan, is_within

_NAME_SERVICES = ("/run/nscd", "/run/systemd/resolve", "/run/systemd/userdb", "/run/nslcd", "/var/lib/sss/pipes")
_CONTROLS = ("/sys", "/proc/sys")  # whose files work pins, motors and the system itself
_BUSES = (17, 29)  # AF_PACKET and AF_CAN, whose addresses are interfaces
_HARMLESS = (0, 16, 38)  # AF_UNSPEC, AF_NETLINK and AF_ALG
_TGKILL = 234 if IS_X86 else 131
_MOST_LISTED = 200


class Reach:
    def __init__(self, settings: Settings, plan: Plan, environment: Mapping[str, str], keeper: int) -> None:
        self.bound: set[str] = set()  # the locations of the job's own sockets
        self._settings = settings
        self._plan = plan
        self._hosts = Hosts(settings, environment)
        self._owners = owners.Owners(keeper)
        self._refused: set[str] = set()

    def open(self, call: Call, location: str) -> None:
        """For a file that is opened to be written, and for anything that is no plain file."""
        if location == CUDA_DEVICE:
            raise kernel.error(errno.EACCES)
        mode = _mode(location)
        is_pipe = S_ISFIFO(mode) and not self._plan.is_real(location)
        is_control = S_ISREG(mode) and is_within(location, _CONTROLS)
        if not (S_ISCHR(mode) or S_ISBLK(mode) or is_pipe or is_control) or re.match(r"/proc/\d", location):
            return
        if self._plan.may_open(location) or is_within(location, self._plan.stores):
            return
        if not (location.startswith("/dev/pts/") and self._owners.job_made_terminal(location)):
            self._refuse(location, call.thread)

    def connect(self, call: Call, location: str) -> None:
        """To a socket that is a file."""
        may_be_used = location in self.bound or is_within(location, (*self._plan.allowed, *_NAME_SERVICES))
        if not may_be_used and S_ISSOCK(_mode(location)):
            self._refuse(location, call.thread)

    def send(self, call: Call) -> None:
        """For every other address."""
        for family, raw in addresses.given(call):
            if family in _BUSES:
                index = struct.unpack_from("i", raw, 4)[0]
                self._require_named(socket.if_indextoname(index) if index else "any", call)
            elif call.name == "bind" or family in _HARMLESS:
                pass
            elif family in (socket.AF_INET, socket.AF_INET6):
                self._to_host(call, *addresses.internet(family, raw))
            elif family != socket.AF_UNIX:
                self._require_named(socket.AddressFamily(family).name.removeprefix("AF_").lower(), call)
            elif self._owners.job_serves_abstract(name := os.fsdecode(raw[2:].replace(b"\0", b"@"))) is False:
                self._require_named(name.rstrip("@"), call)

    def permits_through_proxy(self, host: str, port: int, client_port: int) -> bool:
        if self._hosts.allows(host, port):
            return True
        ends = {name for _, each, _, name in owners.sockets("tcp", servers=False) if each == client_port}
        for thread in os.listdir(self._settings.guard_file("downloading")):
            if any(name in ends for name, _ in owners.descriptors(int(thread))):
                return True
        self._list(targets.join(host, port), None)
        return False

    def _to_host(self, call: Call, address: addresses.Address, port: int) -> None:
        is_downloading = os.path.exists(f"{self._settings.guard_file('downloading')}/{call.thread}")
        if is_downloading or self._hosts.is_looking_up(call.thread):
            return
        serves, protocol = None, os.getxattr(f"/proc/{call.thread}/fd/{call.integer(0)}", "system.sockprotoname")
        if is_local := self._owners.is_local(address):
            serves = self._owners.job_serves("tcp" if b"TCP" in protocol else "udp", address, port)
        if serves or (is_local and serves is None and b"TCP" not in protocol):
            return
        if self._hosts.allows_address(address, port):
            return
        if is_local and serves is None:  # as when a rank is up before its store
            raise kernel.error(errno.ECONNREFUSED)
        target = targets.join(self._hosts.name_of(address), port)
        self._refuse(target, call.thread, errno.EACCES if is_local else errno.ENETUNREACH)

    def _require_named(self, target: str, call: Call) -> None:
        # X11 tries a socket's path as an abstract name first.
        if target not in self._settings.allow and target.removeprefix("@") not in self._plan.allowed:
            self._refuse(target, call.thread)

    def _refuse(self, target: str, thread: int, error: int = errno.EACCES) -> NoReturn:
        self._list(target, thread)
        raise kernel.error(error)

    def _list(self, target: str, thread: int | None) -> None:
        if target in self._refused or len(self._refused) >= _MOST_LISTED:
            return
        self._refused.add(target)
        with contextlib.suppress(OSError):
            program = thread and Path(f"/proc/{kernel.process_of(thread)}/comm").read_text().strip()
            with open(self._settings.guard_file("refused"), "a") as file:
                file.write(f"\n{json.dumps([target, program])}\n")
            if thread:  # Python answers by adding its stack to that file. Other programs ignore the signal.
                kernel.call("syscall", _TGKILL, kernel.process_of(thread), thread, signal.SIGURG)
            if not targets.is_incidental(target):  # at once, since the job may now wait for ever
                print(f"whyoom: {targets.refusal([target])}", file=sys.stderr, flush=True)


def _mode(location: str) -> int:
    try:
        return os.stat(location).st_mode
    except OSError:
        return 0
