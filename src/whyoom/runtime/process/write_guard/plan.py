"""Which guard a run has, and which places are special to it. docs/jobs.md states the same rules for users."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

Guard = Literal["overlay", "landlock", "python"]
_Rule = TypeVar("_Rule")

SYSTEM = ("/dev", "/proc", "/sys")
CACHE_VARIABLES = (
    "XDG_CACHE_HOME",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "TRANSFORMERS_CACHE",
    "TORCH_HOME",
    "PIP_CACHE_DIR",
    "UV_CACHE_DIR",
)
BUILD_VARIABLES = ("TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
TEMP_VARIABLES = ("TMPDIR", "TEMP", "TMP", "RAY_TMPDIR")


class Plan(NamedTuple):
    guard: Guard
    projects: list[str]  # protected even inside one of the others
    real: list[str]  # where every change is real
    caches: list[str]  # where new files are kept, and old ones protected
    hidden: Sequence[str] = ()  # devices that the job may not use

    def save(self, folder: str) -> None:
        with open(os.path.join(folder, "guard"), "w") as file:
            json.dump(self, file)

    @classmethod
    def load(cls, folder: str) -> "Plan":
        with open(os.path.join(folder, "guard")) as file:
            return cls(*json.load(file))


def caches(environment: Mapping[str, str | None]) -> list[str]:
    return _folders(environment, CACHE_VARIABLES, "~/.cache", "~/Library/Caches")


def workplaces(environment: Mapping[str, str | None]) -> list[str]:
    """Of compilers and Ray, whose programs need real folders."""
    return _folders(environment, BUILD_VARIABLES, "~/.ray", "~/.triton", f"{_cache(environment)}/torch_extensions")


def temps(environment: Mapping[str, str | None]) -> list[str]:
    return _folders(environment, TEMP_VARIABLES, "/tmp", "/var/tmp")


def is_within(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(os.path.join(folder, "")) for folder in folders)


def rule_for(path: str, rules: Mapping[str, _Rule]) -> _Rule | None:
    """The innermost folder with a rule decides, so a project inside a cache is protected, and the reverse."""
    while path and path not in rules:
        path = path.rpartition("/")[0]
    return rules.get(path)


def is_library_bytecode(path: str, projects: Iterable[str]) -> bool:
    """That is kept, or an environment without it would be compiled anew in each run."""
    return "/__pycache__/" in f"{path}/" and ("-packages/" in path or not is_within(path, projects))


def _cache(environment: Mapping[str, str | None]) -> str:
    return environment.get("XDG_CACHE_HOME") or "~/.cache"


def _folders(environment: Mapping[str, str | None], variables: tuple[str, ...], *usual: str) -> list[str]:
    return [os.path.realpath(os.path.expanduser(path)) for path in (*usual, *map(environment.get, variables)) if path]
