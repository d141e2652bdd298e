"""The options of the commands that run a script. Each field is both a flag and a keyword."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Concatenate, Literal, ParamSpec, TypeVar

from whyoom.core import targets
from whyoom.core.changes import Change
from whyoom.core.errors import WhyoomError
from whyoom.core.units import parse_size

Size = int | str  # bytes, or text such as "10GiB"
FilePath = str | os.PathLike[str]
Argv = FilePath | Sequence[FilePath]

MAX_GPUS = 64
MAX_WORLD = 65_536

_SIZES = ("memory", "overhead", "in_use", "ram", "budget")
_OUTPUTS = ("output", "json", "html", "force")


@dataclass(frozen=True, kw_only=True)
class Options:
    """docs/reference.md gives the meaning of each."""

    gpu: str | None = None
    gpus: int = 1
    memory: Size | None = None
    overhead: Size | None = None
    in_use: Size | None = None
    cudnn_workspace: Literal["none", "estimate"] = "estimate"
    ram: Size | None = None
    full: bool = False
    max_time: float | None = None
    raise_oom: bool = False
    allow: Sequence[FilePath] = ()
    allow_writes: bool = False
    set: Mapping[str, object] | Sequence[str] = ()  # {"PPO.batch_size": 512} or ["PPO.batch_size=512"]
    verify: bool = False
    budget: Size | None = None
    output: FilePath | None = None
    json: FilePath | None = None
    html: FilePath | None = None
    force: bool = False
    world: int | None = None

    def __post_init__(self) -> None:
        for name in _SIZES:
            if self.size(name) == 0 and name in ("memory", "ram"):
                raise WhyoomError(f"{_flag(name)} must be more than 0. Write it like 10GiB.")
        if not isinstance(self.gpus, int) or not 1 <= self.gpus <= MAX_GPUS:
            raise WhyoomError(f"--gpus is how many cards there are, from 1 to {MAX_GPUS}. Name the card with --gpu.")
        if self.max_time is not None and not 0 < self.max_time < math.inf:
            raise WhyoomError("--max-time must be a number of seconds above 0, such as 60.")
        if self.cudnn_workspace not in ("none", "estimate"):
            raise WhyoomError(f"--cudnn-workspace is none or estimate, not {self.cudnn_workspace!r}.")
        if self.world is not None and not (isinstance(self.world, int) and 1 <= self.world <= MAX_WORLD):
            raise WhyoomError(f"--world is how many ranks the job has, from 1 to {MAX_WORLD:,}.")
        self.changes()
        if wrong := [target for target in self.allowed() if not targets.is_valid(target)]:
            raise WhyoomError(f"--allow takes HOST, HOST:PORT, or the path of a socket or a device, not {wrong[0]!r}.")

    def allowed(self) -> list[str]:
        listed = [self.allow] if isinstance(self.allow, str | os.PathLike) else self.allow
        given = [os.fspath(each) for each in listed]
        return [f"./{each}" if "/" not in each and Path(each).is_socket() else each for each in given]

    def changes(self) -> list[Change]:
        """Of two for one knob, the later holds."""
        given = [self.set] if isinstance(self.set, str) else self.set
        if isinstance(given, Mapping):
            parsed = [Change(knob, str(value)) for knob, value in given.items()]
        else:
            parsed = [Change.parse(text) for text in given]
        return list({change.knob: change for change in parsed}.values())

    def size(self, name: str) -> int | None:
        """The bytes in the option of this name."""
        return size_of(name, getattr(self, name))

    def flags(self) -> list[str]:
        """These options as a command line, without the outputs, which a further command must not replace."""
        words = []
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.name == "set":
                words += [word for change in self.changes() for word in ("--set", str(change))]
            elif field.name == "allow":
                words += [word for target in self.allowed() for word in ("--allow", target)]
            elif value != field.default and field.name not in (*_OUTPUTS, "verify"):
                words += [_flag(field.name)] if value is True else [_flag(field.name), str(value)]
        return words


def size_of(option: str, value: Size | None) -> int | None:
    try:
        return None if value is None else parse_size(str(value))
    except WhyoomError as error:
        raise WhyoomError(f"{_flag(option)}: {error}") from None


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


_Keywords = ParamSpec("_Keywords")
_Result = TypeVar("_Result")


def keywords_of(
    make: Callable[_Keywords, Options],
) -> Callable[[Callable[[list[str], Options], _Result]], Callable[Concatenate[Argv, _Keywords], _Result]]:
    """Turns `workflow(argv, options)` into `workflow(argv, gpu=..., ...)`, with types that checkers see."""

    def decorate(workflow: Callable[[list[str], Options], _Result]) -> Callable[Concatenate[Argv, _Keywords], _Result]:
        @functools.wraps(workflow)
        def call(argv: Argv, /, *arguments: _Keywords.args, **keywords: _Keywords.kwargs) -> _Result:
            words = [argv] if isinstance(argv, str | os.PathLike) else argv
            return workflow([str(word) for word in words], make(*arguments, **keywords))

        del call.__wrapped__  # or help() would show the inner signature
        return call

    return decorate
