"""The places that are special to the guard. docs/jobs.md states the same rules for users."""

import glob
import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from whyoom.core import targets
from whyoom.core.settings import Settings, cache_folder
from whyoom.launch import commands

_Rule = TypeVar("_Rule")

MEMORY = "/dev/shm"
CUDA_DEVICE = "/dev/nvidia-uvm"  # a real driver cannot compute without it, though it can still render
_HARMLESS = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts/ptmx", "dri", "nvidia*")


class Plan(NamedTuple):
    projects: list[str]  # protected even inside one of the real places
    real: list[str]  # where every change is real
    allowed: list[str]  # the sockets and devices that `--allow` names
    devices: list[str]  # the harmless ones, and those that the job is started with
    stores: list[str]  # where a traced job's files lie: those of a disk, and those of shared memory

    @classmethod
    def make(cls, command: list[str], settings: Settings) -> "Plan":
        scripts = filter(os.path.isfile, commands.own_files(command)[1:])
        projects = [os.getcwd(), *(os.path.dirname(os.path.realpath(script)) for script in scripts)]
        ours = [settings.folder, settings.capture, *filter(None, [cache_folder()])]
        streams = [path for path in map(os.path.realpath, glob.glob("/proc/self/fd/*")) if _is_stream(path)]
        harmless = [path for name in _HARMLESS for path in glob.glob(f"/dev/{name}") if path != CUDA_DEVICE]
        stores = [os.path.realpath(settings.guard_file("store")), f"{MEMORY}/{os.path.basename(settings.folder)}"]
        return cls(
            [] if settings.allow_writes else projects,
            ["/"] if settings.allow_writes else ["/proc", "/sys", *map(os.path.realpath, ours), *streams],
            [os.path.realpath(each) for each in settings.allow if targets.is_path(each)],
            [*harmless, *streams],
            stores if os.access(MEMORY, os.W_OK) else [stores[0]] * 2,
        )

    def is_real(self, path: str) -> bool:
        return bool(rule_for(path, dict.fromkeys(self.projects, False) | dict.fromkeys(self.real, True)))

    def may_open(self, device: str) -> bool:
        return is_within(device, (*self.allowed, *self.devices))


def is_within(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(os.path.join(folder, "")) for folder in folders)


def rule_for(path: str, rules: Mapping[str, _Rule]) -> _Rule | None:
    """The innermost folder with a rule decides."""
    while path and path not in rules:
        path = path.rpartition("/")[0]
    return rules.get(path or "/")


def _is_stream(path: str) -> bool:
    """The user's own terminal or log, which `> /dev/stderr` opens anew."""
    streams = [os.path.realpath(f"/proc/self/fd/{number}") for number in (1, 2)]
    return os.path.exists(path) and (path in streams or not (os.path.isfile(path) or os.path.isdir(path)))
