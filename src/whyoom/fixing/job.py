"""A job as it would be run after some changes: its command line, its variables and the text of its files."""

import difflib
import os
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from whyoom.core.changes import Change, with_flags
from whyoom.fixing import notebooks


class UnspellableError(Exception):
    """The job's text has no place for this change."""


class Edit(NamedTuple):
    file: str
    start: int  # in the file's text
    end: int
    text: str


class Flag(NamedTuple):
    name: str  # "--batch-size", or "algo.batch_size"
    value: str  # empty for one that takes none, which is added or else taken away
    joined: bool = False  # with "=", if it has to be added


class Export(NamedTuple):
    name: str
    value: str


class Override(NamedTuple):
    """As `--set` makes it, and so only under whyoom."""

    knob: str
    value: str


class Recompute(NamedTuple):
    """Start the job through `whyoom.remedies.recompute`."""

    kind: str  # a class's full name


Spelling = list[Edit | Flag | Export | Override | Recompute]

_RECOMPUTING = ["-m", "whyoom.remedies.recompute"]


@dataclass(frozen=True)
class Job:
    argv: tuple[str, ...]
    folder: str  # that it starts in
    environment: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)  # those that are changed, by their real paths
    overrides: Mapping[str, str] = field(default_factory=dict)

    def text(self, path: str) -> str:
        file, cell = notebooks.split(path)
        text = self.files[file] if file in self.files else read(file)
        return text if cell is None else notebooks.cells(text)[cell]

    def after(self, spelling: Spelling) -> "Job":
        argv, environment, files = list(self.argv), dict(self.environment), dict(self.files)
        for part in spelling:
            if isinstance(part, Recompute):
                kinds, job = (argv[2] + ",", argv[3:]) if argv[:2] == _RECOMPUTING else ("", argv)
                argv = [*_RECOMPUTING, kinds + part.kind, *job]
            elif isinstance(part, Flag) and not part.value:
                argv = [word for word in argv if word != part.name] + [part.name] * (part.name not in argv)
            elif isinstance(part, Flag):
                argv = with_flags(argv, [Change(f"arg:{part.name}", part.value)], joined=part.joined)
            elif isinstance(part, Export):
                environment[part.name] = part.value
        edits = [part for part in dict.fromkeys(spelling) if isinstance(part, Edit)]
        for path in {edit.file for edit in edits}:
            text = _edited(self.text(path), [edit for edit in edits if edit.file == path])
            file, cell = notebooks.split(path)
            files[file] = text if cell is None else notebooks.with_cell(files.get(file) or read(file), cell, text)
        overrides = {part.knob: part.value for part in spelling if isinstance(part, Override)}
        return Job(tuple(argv), self.folder, environment, files, {**self.overrides, **overrides})

    def name(self, path: str) -> str:
        return os.path.relpath(path, os.path.realpath(self.folder))

    def diff(self) -> str:
        """Without git's own header, with which paths would count from the top of the repository."""
        return "".join(line for path in sorted(self.files) for line in self._diff(path))

    def _diff(self, path: str) -> Iterator[str]:
        name = self.name(path)
        old, new = (_quoted(f"{side}/{name}") for side in "ab")
        for line in difflib.unified_diff(_lines(read(path)), _lines(self.files[path]), old, new):
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"

    def new_lines(self, spelling: Spelling) -> Iterator[str]:
        """What someone who makes these edits by hand has to type."""
        after = self.after(spelling)
        for path in dict.fromkeys(part.file for part in spelling if isinstance(part, Edit)):
            old, new = (_lines(job.text(path)) for job in (self, after))
            matcher = difflib.SequenceMatcher(None, list(map(str.strip, old)), list(map(str.strip, new)))
            for kind, _, _, start, end in matcher.get_opcodes():
                if kind in ("insert", "replace"):
                    yield from filter(str.strip, textwrap.dedent("".join(new[start:end])).splitlines())


def read(path: str) -> str:
    """With its line ends as they are."""
    with open(path, encoding="utf-8", newline="") as file:
        return file.read()


def _edited(text: str, edits: Iterable[Edit]) -> str:
    pieces, done = [], 0
    for _, start, end, new in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        if start < done:
            raise UnspellableError
        pieces += [text[done:start], new]
        done = end
    return "".join([*pieces, text[done:]])


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _quoted(name: str) -> str:
    if name.isprintable() and not {'"', "\\"} & set(name):
        return name + "\t" * (" " in name)
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(name)) + '"'
