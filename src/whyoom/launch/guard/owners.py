"""Whose a server or a terminal on this machine is: the job's, or another's."""

import contextlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path

import psutil

from whyoom.launch.guard.addresses import Address, plain

_LISTENING = "0A"


class Owners:
    def __init__(self, keeper: int) -> None:
        self._keeper = keeper
        self._servers: dict[tuple[str, Address, int], dict[str, str]] = {}  # the job's, with where it holds each

    def is_local(self, address: Address) -> bool:
        if address.is_loopback or address.is_unspecified:
            return True
        return any(
            each.address.partition("%")[0] == str(address) for card in psutil.net_if_addrs().values() for each in card
        )

    def job_serves(self, protocol: str, address: Address, port: int) -> bool | None:
        """None if nobody does."""
        held = self._servers.get((protocol, address, port))
        if held and all(_target(link) == name for name, link in held.items()):
            return True
        servers = [(bound, name) for bound, each, _, name in sockets(protocol, servers=True) if each == port]
        names = {name for bound, name in servers if bound == address or address.is_unspecified}
        names = names or {name for bound, name in servers if bound.is_unspecified}
        if not names:
            return None
        held = {name: link for name, link in self._descriptors() if name in names}
        if held.keys() == names:
            self._servers[protocol, address, port] = held
        return held.keys() == names

    def job_serves_abstract(self, name: str) -> bool | None:
        rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_text(errors="replace").splitlines())
        names = {f"socket:[{row[6]}]" for row in rows if row[7:] == [name]}
        return any(each in names for each, _ in self._descriptors()) if names else None

    def job_made_terminal(self, path: str) -> bool:
        for name, link in self._descriptors():
            with contextlib.suppress(OSError):
                facts = Path(link.replace("/fd/", "/fdinfo/")).read_text() if name.endswith("/ptmx") else ""
                if f"tty-index:\t{os.path.basename(path)}\n" in facts:
                    return True
        return False

    def _descriptors(self) -> Iterator[tuple[str, str]]:
        keeper = psutil.Process(self._keeper)
        for process in (keeper, *keeper.children(recursive=True)):
            yield from descriptors(process.pid)


def descriptors(process: int) -> Iterator[tuple[str, str]]:
    """What each leads to, and its link."""
    with contextlib.suppress(OSError):
        for number in os.listdir(f"/proc/{process}/fd"):
            yield _target(link := f"/proc/{process}/fd/{number}"), link


def sockets(protocol: str, *, servers: bool) -> Iterator[tuple[Address, int, int, str]]:
    """Each one's address and port, its peer's port, and what a descriptor for it leads to."""
    for table in (protocol, f"{protocol}6"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}") as lines:
            next(lines)
            for row in map(str.split, lines):
                if servers and protocol == "tcp" and row[3] != _LISTENING:
                    continue
                (address, port), peer = row[1].split(":"), row[2].partition(":")[2]
                words = (struct.pack("I", int(address[at : at + 8], 16)) for at in range(0, len(address), 8))
                yield plain(b"".join(words)), int(port, 16), int(peer, 16), f"socket:[{row[9]}]"


def _target(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""
