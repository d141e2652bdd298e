"""The addresses in a stopped call on a socket."""

import os
import socket
import struct
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address

from whyoom.launch.guard.calls import Call

Address = IPv4Address | IPv6Address

_MESSAGE = 64  # the size of `mmsghdr`


def address_arguments(call: Call) -> int | None:
    """The argument that points to the address. Its length follows."""
    return {"connect": 1, "bind": 1, "sendto": 4}.get(call.name)


def given(call: Call) -> Iterator[tuple[int, bytes]]:
    """Each family, with the whole `sockaddr`."""
    if index := address_arguments(call):
        places = [(call.arguments[index], call.integer(index + 1))]
    else:
        count = call.integer(2) if call.name == "sendmmsg" else 1
        places = [struct.unpack("QI", call.read(call.arguments[1] + each * _MESSAGE, 12)) for each in range(count)]
    for start, size in places:
        if start and size >= 2:
            raw = call.read(start, size)
            yield struct.unpack_from("H", raw)[0], raw


def socket_path(call: Call) -> str | None:
    """If the address is a file's."""
    for family, raw in given(call):
        if family == socket.AF_UNIX and (path := raw[2:].partition(b"\0")[0]):
            return os.fsdecode(path)
    return None


def unix_address(path: str) -> bytes:
    return struct.pack("H", socket.AF_UNIX) + os.fsencode(path) + b"\0"


def internet(family: int, raw: bytes) -> tuple[Address, int]:
    return plain(raw[4:8] if family == socket.AF_INET else raw[8:24]), int.from_bytes(raw[2:4], "big")


def plain(address: bytes | str) -> Address:
    """IPv4 in its own form."""
    parsed = ip_address(address)
    return getattr(parsed, "ipv4_mapped", None) or parsed
