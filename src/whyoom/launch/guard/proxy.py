"""Stands before the user's web proxy, through which the job could otherwise reach any host."""

import contextlib
import re
import socket
import threading
from collections.abc import Callable
from urllib.parse import urlsplit

from whyoom.core import targets

_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
_LONGEST_HEAD = 1 << 16
_REFUSAL = b"HTTP/1.1 403 Refused by whyoom\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"

Permit = Callable[[str, int, int], bool]  # of a host, its port, and the client's port


class Proxies:
    def __init__(self, environment: dict[str, str]) -> None:
        """Points the environment's variables at ours."""
        self.servers: dict[tuple[str, int], socket.socket] = {}
        for name, value in environment.items():
            if name.lower() in _VARIABLES and value:
                with contextlib.suppress(ValueError):
                    url = urlsplit(value if "://" in value else f"http://{value}")
                    if url.scheme == "http":
                        if (real := targets.of_url(url.geturl())) not in self.servers:
                            self.servers[real] = socket.create_server(("127.0.0.1", 0))
                        user = "".join(url.netloc.rpartition("@")[:2])
                        environment[name] = f"http://{user}127.0.0.1:{self.servers[real].getsockname()[1]}"

    def serve(self, permit: Permit) -> None:
        for real, server in self.servers.items():
            _in_background(_accept, server, real, permit)


def _accept(server: socket.socket, real: tuple[str, int], permit: Permit) -> None:
    while True:
        _in_background(_relay, server.accept()[0], real, permit)


def _relay(client: socket.socket, real: tuple[str, int], permit: Permit) -> None:
    with client, contextlib.suppress(OSError, ValueError):
        received = b""
        while b"\r\n\r\n" not in received and len(received) < _LONGEST_HEAD and (more := client.recv(4096)):
            received += more
        head, _, body = received.partition(b"\r\n\r\n")
        method, url = head.decode("latin-1").split()[:2]
        if not permit(*targets.of_url(f"https://{url}" if method == "CONNECT" else url), client.getpeername()[1]):
            return client.sendall(_REFUSAL)
        if method != "CONNECT":  # a further request on this connection could be for another host
            head = re.sub(rb"(?i)\r\n(proxy-)?connection:[^\r]*", b"", head) + b"\r\nConnection: close"
        with socket.create_connection(real) as proxy:
            proxy.sendall(head + b"\r\n\r\n" + body)
            _in_background(_copy, client, proxy)
            _copy(proxy, client)


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 20):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def _in_background(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()
