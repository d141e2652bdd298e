"""The hosts that a job may reach: those that models and packages come from, and those named with `--allow`."""

import configparser
import contextlib
import os
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path

from whyoom.core import targets
from whyoom.core.settings import Settings
from whyoom.launch.guard.addresses import Address, plain

# On the web's ports. Their neighbours, such as api.github.com and upload.pypi.org, take uploads.
_SOURCES = (
    "huggingface.co",
    "cdn*.huggingface.co",
    "hf.co",
    "*.hf.co",
    "download*.pytorch.org",
    "dl.fbaipublicfiles.com",
    "openaipublic.azureedge.net",
    "openaipublic.blob.core.windows.net",
    "pypi.org",
    "files.pythonhosted.org",
    "github.com",
    "codeload.github.com",
    "*.githubusercontent.com",
)
_MIRRORS = (
    "HF_ENDPOINT",
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "UV_INDEX",
    "UV_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA_INDEX_URL",
)
_PIP_FILES = ("/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf", f"{sys.prefix}/pip.conf")


class Hosts:
    def __init__(self, settings: Settings, environment: Mapping[str, str]) -> None:
        self._given = [targets.host_and_port(each) for each in settings.allow if not targets.is_path(each)]
        self._environment = environment
        self._log = settings.guard_file("names")
        self._sources = Path(settings.guard_file("sources"))
        self._read = 0
        self._names: dict[Address, str] = {}  # the latest that led to each
        self._looking_up: set[int] = set()  # threads

    def allows(self, host: str, port: int) -> bool:
        host = host.lower().rstrip(".")
        is_source = port in (80, 443) and any(fnmatch(host, each) for each in _SOURCES)
        return is_source or any(name == host and each in (None, port) for name, each in self._named())

    def allows_address(self, address: Address, port: int) -> bool:
        if self.allows(str(address), port) or self.allows(self.name_of(address), port):
            return True
        if port == 53 and address in _name_servers():
            return True
        # Some programs look names up in their own way, and the job may use another name than the user did.
        return any(each in (None, port) and address in _addresses(name) for name, each in self._given)

    def name_of(self, address: Address) -> str:
        self._catch_up()
        return self._names.get(address) or str(address)

    def is_looking_up(self, thread: int) -> bool:
        self._catch_up()
        return thread in self._looking_up

    def _named(self) -> Iterator[tuple[str, int | None]]:
        yield from self._given
        urls = [*(self._environment.get(name, "") for name in _MIRRORS), *self._pip_indexes()]
        with contextlib.suppress(FileNotFoundError):
            urls.append(self._sources.read_text())
        for url in " ".join(urls).split():
            with contextlib.suppress(ValueError):
                yield targets.of_url(url)

    def _pip_indexes(self) -> Sequence[str]:
        files = configparser.RawConfigParser()
        with contextlib.suppress(configparser.Error, UnicodeError):
            files.read([*map(os.path.expanduser, _PIP_FILES), self._environment.get("PIP_CONFIG_FILE", "")])
        return [value for section in files.values() for key, value in section.items() if key.endswith("url")]

    def _catch_up(self) -> None:
        """With what names.c has written."""
        with contextlib.suppress(FileNotFoundError), open(self._log, "rb") as log:
            log.seek(self._read)
            while (line := log.readline()).endswith(b"\n"):
                self._read += len(line)
                with contextlib.suppress(ValueError):
                    thread, *answer = line.decode().split()
                    (self._looking_up.discard if answer else self._looking_up.add)(int(thread))
                    self._names |= {plain(address): answer[0] for address in answer[1:]}


def _addresses(name: str) -> set[Address]:
    with contextlib.suppress(OSError, ValueError):
        return {plain(str(found[4][0]).partition("%")[0]) for found in socket.getaddrinfo(name, None)}
    return set()


def _name_servers() -> set[Address]:
    with contextlib.suppress(OSError, ValueError):
        lines = map(str.split, Path("/etc/resolv.conf").read_text().splitlines())
        return {plain(words[1]) for words in lines if words[:1] == ["nameserver"] and words[1:]}
    return set()
