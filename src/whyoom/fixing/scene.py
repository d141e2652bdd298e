"""All that is known of a run that does not fit: its analysis, the job's files, and what the survey saw."""

import ast
import os
from collections.abc import Iterator, Mapping
from functools import cached_property

from whyoom.analysis.assemble import Analysis
from whyoom.analysis.replay.timeline import Process
from whyoom.core.capture import events
from whyoom.core.capture.events import Accumulated, Callers, Module
from whyoom.core.units import MIB
from whyoom.fixing import notebooks
from whyoom.fixing.job import Job, UnspellableError
from whyoom.fixing.paper import Paper
from whyoom.fixing.source import Source

Place = tuple[str, int]  # a file's real path, and a line

_MOST_FILES = 60
_CONFIGS = (".yaml", ".yml", ".json", ".toml")
_SHELLS = (".sh", ".bash", ".sbatch", ".slurm")


class Scene:
    def __init__(self, analysis: Analysis, job: Job, accumulations: Mapping[str, Accumulated] | None = None) -> None:
        self.accumulations = accumulations or {}  # what further runs have shown, by the knob that counts the batches
        self.report, self.timeline, self.job = analysis.report, analysis.timeline, job
        self.timing = analysis.timing
        self.run = analysis.runs[0]  # the card that is shortest of memory
        self.paper = Paper(self.run, analysis.host, self.lines_at)
        self._sources: dict[str, Source | None] = {}

    def place(self, where: str | None) -> Place | None:
        file, _, line = (where or "").rpartition(":")
        return (self.path(file), int(line)) if line.isdecimal() else None

    def place_of(self, site: events.Site) -> Place | None:
        return self.place(f"{site.file}:{site.line}") if site.file else None

    def path(self, file: str) -> str:
        return os.path.realpath(os.path.join(self.job.folder, file))

    def label(self, source: Source, node: ast.expr | ast.stmt) -> str:
        return f"{self.job.name(source.path)}:{node.lineno}"

    def source_at(self, place: Place | None) -> tuple[Source, int]:
        if place is None or (source := self.source(place[0])) is None:
            raise UnspellableError
        return source, place[1]

    def source(self, path: str) -> Source | None:
        """None unless it is the user's own, and is still as it was in the run."""
        if path not in self._sources:
            text = self.text(path)
            try:
                source = None if text is None else Source(path, text)
            except (SyntaxError, ValueError, RecursionError):
                source = None
            seen = self._lines_seen.get(path, {})
            if source and any("".join(source.lines[at - 1 : at]).strip()[:200] != line for at, line in seen.items()):
                source = None
            self._sources[path] = source
        return self._sources[path]

    def text(self, path: str) -> str | None:
        file, cell = notebooks.split(path)
        if "-packages/" in file or not os.path.isfile(file):
            return None
        try:
            return self.job.text(path) if os.path.getsize(file) <= (MIB if cell is None else 16 * MIB) else None
        except (OSError, ValueError, LookupError, TypeError):
            return None

    @cached_property
    def _lines_seen(self) -> dict[str, dict[int, str]]:
        by_name: dict[str, dict[int, str]] = {}
        for process in self.timeline.processes:
            for site in process.sites.values():
                if site.file and site.line and site.source:
                    by_name.setdefault(site.file, {})[site.line] = site.source
        return {self.path(file): lines for file, lines in by_name.items()}

    @cached_property
    def named_files(self) -> list[str]:
        """On the command line, the job's or one of its processes'."""
        commands = [
            *self.job.argv,
            *(word for each in self.timeline.processes for word in (each.command or "").split()),
        ]
        words = dict.fromkeys(word.rpartition("=")[2] for word in commands if "\0" not in word)
        return [path for path in dict.fromkeys(map(self.path, words)) if os.path.isfile(path)]

    @cached_property
    def sources(self) -> list[Source]:
        """Those that the run was seen in, and the neighbours that they import."""
        said = [*(each.where for each in self.timeline.said(events.Knob)), *self._all_callers()]
        paths = [path for path in self.named_files if path.endswith(".py")]
        for path in (each for each in self.named_files[:1] if each.endswith(".ipynb") and self._lines_seen):
            paths += [f"{path}:cell {index + 1}" for index in notebooks.cells(self.job.text(path))]
        paths += [*self._lines_seen, *(place[0] for place in map(self.place, dict.fromkeys(said)) if place)]
        found: dict[str, Source] = {}
        for path in paths:
            if path not in found and len(found) < _MOST_FILES and (source := self.source(path)):
                found[path] = source
                paths += self._imported(source)
        return list(found.values())

    def _all_callers(self) -> list[str]:
        return [where for each in self.timeline.said(Callers) for where in each.places]

    def _imported(self, source: Source) -> Iterator[str]:
        names = [alias.name for each in source.every(ast.Import) for alias in each.names]
        for each in source.every(ast.ImportFrom):
            names += [each.module or "", *(f"{each.module or ''}.{alias.name}".lstrip(".") for alias in each.names)]
        for folder in dict.fromkeys([os.path.dirname(source.path), self.job.folder]):
            paths = (os.path.join(folder, *name.split(".")) + ".py" for name in names)
            yield from map(os.path.realpath, filter(os.path.isfile, paths))

    @cached_property
    def configs(self) -> dict[str, str]:
        """The text of the settings files that the command line or the code names."""
        texts = (each.value for source in self.sources for each in source.every(ast.Constant))
        names = [text for text in texts if isinstance(text, str) and text.endswith(_CONFIGS) and text.isprintable()]
        folders = dict.fromkeys([self.job.folder, *(os.path.dirname(source.path) for source in self.sources)])
        paths = [*self.named_files, *(self.path(os.path.join(folder, name)) for name in names for folder in folders)]
        return {path: text for path in paths if path.endswith(_CONFIGS) and (text := self.text(path))}

    @cached_property
    def shell_scripts(self) -> dict[str, str]:
        texts = {path: self.text(path) or "" for path in self.named_files if path.endswith(_SHELLS) or "." not in path}
        return {path: text for path, text in texts.items() if text}

    def calls(self, *names: str) -> list[tuple[Source, ast.Call]]:
        return [(source, call) for source in self.sources for call in source.calls(*names)]

    @cached_property
    def modules(self) -> list[Module]:
        """Each one's largest call, with autograd and without."""
        said = [each for process in self.run.processes for each in process.said(Module)]
        return list({(each.path, each.name, each.trains): each for each in sorted(said, key=_size)}.values())

    def callers(self, process: Process, owner: str | None) -> list[Place]:
        """The user's lines that led to the forward pass with this owner, the innermost first."""
        return self._callers.get((process, owner or ""), [])

    @cached_property
    def _callers(self) -> dict[tuple[Process, str], list[Place]]:
        return {
            (process, each.id): [place for place in map(self.place, each.places) if place]
            for process in self.timeline.processes
            for each in process.said(Callers)
        }

    def lines_at(self, process: Process, site: events.Site, position: int) -> list[Place]:
        """Those of the user's lines that are known to be running."""
        span = self.run.phases[process].around("forward", position)
        return [*filter(None, [self.place_of(site)]), *self.callers(process, span.owner if span else None)]

    @cached_property
    def ranks(self) -> int:
        options = self.timeline.header.options
        return int(options[options.index("--world") + 1]) if "--world" in options else len(self.timeline.tracks)

    @cached_property
    def trains(self) -> bool:
        return any("backward" in process.spans for process in self.run.processes)

    @cached_property
    def has_batch_norm(self) -> bool:
        sites = (request.site for request in self.run.requests if request.site.phase != "evaluation")
        return any("BatchNorm" in (site.module_type or "") or "batch_norm" in site.op for site in sites)

    def uses(self, *packages: str) -> bool:
        """Whether the job's files import one of these, or its memory was asked for from there."""
        return not self._packages.isdisjoint(packages)

    @cached_property
    def _packages(self) -> set[str]:
        names = [(request.site.library or "").partition("/")[0] for request in self.run.requests]
        for source in self.sources:
            names += [alias.name for each in source.every(ast.Import) for alias in each.names]
            names += [each.module or "" for each in source.every(ast.ImportFrom)]
        return {name.partition(".")[0] for name in names}


def _size(module: Module) -> int:
    return module.input_bytes
