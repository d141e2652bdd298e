"""Sums what each process said of its host memory, over time."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from whyoom.analysis.advice import by_library
from whyoom.analysis.evidence.attribution import relative
from whyoom.core.capture import events
from whyoom.core.capture.reader import Capture


@dataclass(frozen=True)
class Line:
    bytes: int
    unfilled: int  # not yet written to when the run ended, or not yet there
    pids: frozenset[int]
    where: str | None = None
    source: str | None = None
    library: str | None = None
    name: str | None = None
    is_copy: bool = False
    count: int | None = None
    shape: tuple[int, ...] | None = None
    dtype: str | None = None

    @property
    def package(self) -> str:
        return (self.library or "").partition("/")[0]


@dataclass(frozen=True)
class Growth:
    """A container that gains host data with every step."""

    pids: frozenset[int]
    where: str | None
    holder: str
    now: int
    final: int | None  # None when no end is known
    per_step: int
    levels_off: bool

    @property
    def to_come(self) -> int:
        return max(0, (self.final or 0) - self.now)


@dataclass(frozen=True)
class _State:
    """One process at one time."""

    total: int
    unfilled: int
    lines: list[Line]


@dataclass
class Use:
    seen: int = 0  # the most that all processes had declared at once
    reached: int = 0  # the most that the real run would have written to by the end of this one
    processes: int = 0
    lines: list[Line] = field(default_factory=list)  # at the peak, the largest first
    packages: set[str] = field(default_factory=set)  # the libraries that made them
    growths: list[Growth] = field(default_factory=list)
    buffers: dict[str, int] = field(default_factory=dict)  # the most that each name ever held

    @property
    def need(self) -> int:
        return self.seen + sum(growth.to_come for growth in self.growths)


def measure(capture: Capture) -> Use:
    measuring = Measuring(capture.header.cwd)
    for pid, stretch in capture.stretches:
        measuring.add(pid, stretch)
    return measuring.finish()


class Measuring:
    def __init__(self, cwd: str) -> None:
        self._use, self._cwd = Use(), cwd
        self._states: dict[int, _State] = {}
        self._peak: list[_State] = []
        self._growths: dict[tuple[int, str], Growth] = {}

    def add(self, pid: int, stretch: list[events.Event]) -> None:
        for event in stretch:
            if type(event) is events.Ended:
                self._states.pop(pid, None)
            elif type(event) is events.HostGrowth:
                _, where, holder, now, final, per_step, levels_off = event
                where = where and relative(where, self._cwd)
                self._growths[pid, holder] = Growth(frozenset([pid]), where, holder, now, final, per_step, levels_off)
            elif type(event) is events.HostUse:
                lines = [_line(pid, arrays, self._cwd) for arrays in event.lines]
                self._states[pid] = _State(event.rest + event.arrays, event.unfilled, lines)
                if _update(self._use, self._states.values()):
                    self._peak = list(self._states.values())

    def finish(self) -> Use:
        use = self._use
        use.processes = len(self._peak)
        use.growths = _merged_growths(self._growths.values())
        use.lines = _merged(line for state in self._peak for line in state.lines)
        use.packages = {line.package for line in use.lines}
        _add_growth(use)
        return use


@by_library
def stays_on_host(line: Line) -> bool:
    """A buffer may be built on the host and then moved."""
    return False


def _update(use: Use, states: Iterable[_State]) -> bool:
    """Whether this is the peak so far."""
    total = unfilled = 0
    named: dict[str, int] = {}
    for state in states:
        total, unfilled = total + state.total, unfilled + state.unfilled
        for line in state.lines:
            if line.name and not line.is_copy and stays_on_host(line):
                named[line.name] = named.get(line.name, 0) + line.bytes
    use.buffers |= {name: max(size, use.buffers.get(name, 0)) for name, size in named.items()}
    use.seen, use.reached = max(use.seen, total), max(use.reached, total - unfilled)
    return total == use.seen


def _line(pid: int, arrays: events.HostArrays, cwd: str) -> Line:
    return Line(
        arrays["bytes"],
        arrays["unfilled"],
        frozenset([pid]),
        arrays["where"] and relative(arrays["where"], cwd),
        arrays["source"],
        arrays["library"],
        arrays["name"],
        arrays["is_copy"],
        arrays["count"],
        tuple(arrays["shape"]),
        arrays["dtype"],
    )


def _merged(lines: Iterable[Line]) -> list[Line]:
    """One for each of the user's lines and each buffer, described by its largest part."""
    merged: dict[object, Line] = {}
    for line in sorted(lines, key=lambda line: -line.bytes):
        key = (line.where or line.library, line.name, line.is_copy)
        if first := merged.get(key):
            count = (first.count or 0) + (line.count or 0)
            size, unfilled = first.bytes + line.bytes, first.unfilled + line.unfilled
            line = replace(first, bytes=size, unfilled=unfilled, count=count, pids=first.pids | line.pids)
        merged[key] = line
    return list(merged.values())


def _merged_growths(growths: Iterable[Growth]) -> list[Growth]:
    """Workers that run the same code have the same holders."""
    merged: dict[object, Growth] = {}
    for growth in growths:
        key = (growth.where, growth.holder, growth.final is None)
        if first := merged.get(key):
            final = None if growth.final is None else (first.final or 0) + growth.final
            now, per_step = first.now + growth.now, first.per_step + growth.per_step
            growth = replace(first, now=now, final=final, per_step=per_step, pids=first.pids | growth.pids)
        merged[key] = growth
    return sorted(merged.values(), key=lambda growth: -(growth.final or growth.now))


def _add_growth(use: Use) -> None:
    """A holder takes over what it holds now from the arrays of its line, or else from the measured rest."""
    for growth in use.growths:
        if not growth.to_come:
            continue
        line = Line(growth.now + growth.to_come, growth.to_come, growth.pids, growth.where, name=f"`{growth.holder}`")
        if own := next((each for each in use.lines if each.where == growth.where and each.count), None):
            use.seen += max(0, growth.now - own.bytes)  # it has grown since the peak
            use.lines.remove(own)
            use.lines += [replace(own, bytes=max(0, own.bytes - growth.now)), replace(line, source=own.source)]
        else:
            rest = max(0, use.seen - sum(each.bytes for each in use.lines if each.count))
            use.lines.append(replace(line, bytes=min(rest // 2, growth.now) + growth.to_come))
    use.lines = sorted((line for line in use.lines if line.bytes), key=lambda line: -line.bytes)
