"""Reads a capture, plain or gzipped, up to its last whole event, and merges its processes by time."""

import dataclasses
import gc
import itertools
import json
import os
import types
import typing
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from operator import itemgetter
from typing import Any, Literal

from whyoom.core.capture.events import FORMAT, KINDS, PROCESS_CODE, VERSION, Card, Event, Fact, Header
from whyoom.core.capture.migration import upgraded
from whyoom.core.capture.store import Store, Stretch
from whyoom.core.errors import WhyoomError
from whyoom.core.inputs import Input, opened
from whyoom.core.units import MIB

LONGEST_LINE = 16 * MIB
_LARGEST_SUM = 1 << 100
_MOST_CARDS = 256
MOST_DAMAGED = 10_000  # lines
_ROUND = 2 * MIB  # of a growing capture, read at once
_LAG = 1_000_000  # microseconds for which an event waits, since another process may yet write an earlier one


@dataclass(frozen=True)
class Capture:
    header: Header
    stretches: Iterable[Stretch]  # in order of time, and as often as it is asked
    damaged_lines: int = 0  # passed over, not counting a last line that was cut off

    def __iter__(self) -> Iterator[tuple[int, Event]]:
        return ((pid, event) for pid, events in self.stretches for event in events)


def read(path: str | os.PathLike[str]) -> Capture:
    """Raises `WhyoomError` if the file cannot be read, is not a capture, or has a newer format."""
    with opened(path) as source:
        return _read(source.pieces(), source.name)


def read_from(source: Input) -> Capture:
    """The same for a file from elsewhere, which must keep within the limits of size."""
    return _read(source.bounded_pieces("Capture a shorter run, with --max-time."), source.name)


def _read(pieces: Iterator[bytes], name: str) -> Capture:
    with collector_paused():
        chunks = _lines(pieces, name)
        first = next(chunks, [""])
        header = _header(first[0], name)
        sorter = _Sorter(Store())
        for lines in itertools.chain([first[1:]], chunks):
            sorter.add(lines)
            if sorter.damaged > MOST_DAMAGED:
                raise WhyoomError(f"{name} has over {MOST_DAMAGED:,} damaged lines. Copy it again, or make a new one.")
        return Capture(header, sorter.store, sorter.damaged - sorter.ends_cut)


class Growing:
    """A capture that a job is still writing. Nothing is kept of the events that have been taken."""

    def __init__(self, path: str) -> None:
        self._path, self._sorter, self._taken = path, _Sorter(Store(packs=False)), 0
        with open(path, "rb") as file:
            self.header, self._offset = _header(file.readline().decode(), path), file.tell()
        self.was_late = False  # some event came after a later one had been taken

    @property
    def damaged_lines(self) -> int:
        return self._sorter.damaged - self._sorter.ends_cut

    def take(self, *, is_last: bool) -> Iterator[Stretch]:
        """One round, if there is that much, or at last all that is left."""
        with open(self._path, "rb") as file:
            while (left := os.fstat(file.fileno()).st_size - self._offset) > (0 if is_last else _ROUND):
                file.seek(self._offset)
                data = file.read(_ROUND) + file.readline()
                if not data.endswith(b"\n") and not is_last:  # it is being written
                    return
                self._offset += len(data)
                for lines in _lines(iter([data]), self._path):
                    self._sorter.add(lines)
                yield from self._settled(_LAG if left > len(data) or not is_last else 0)
                if not is_last:
                    return
        yield from self._settled(0) if is_last else ()

    def _settled(self, lag: int) -> Iterator[Stretch]:
        stretches, self._sorter.store = list(self._sorter.store), Store(packs=False)
        until = max((events[-1].time for _, events in stretches), default=0) - lag
        for pid, events in stretches:
            if lag and events[-1].time > until:
                until = -1
                self._sorter.store.add(pid, events)
            else:
                self.was_late |= events[0].time < self._taken - _LAG // 10
                self._taken = max(self._taken, events[-1].time)
                yield pid, events


@contextmanager
def collector_paused() -> Iterator[None]:
    """The garbage collector would walk a million new events again and again, and find nothing."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _lines(pieces: Iterator[bytes], name: str) -> Iterator[list[str]]:
    """The lines that are not blank, many at a time."""
    rest = b""
    for data in itertools.chain(pieces, [b"\n"]):
        whole, _, rest = (rest + data).rpartition(b"\n")
        if len(rest) > LONGEST_LINE:
            raise WhyoomError(f"{name} has a line of over 16 MiB, so it is not a whyoom capture. Check the path.")
        if lines := list(filter(None, whole.decode("utf-8-sig", "replace").replace("\r", "").split("\n"))):
            yield lines


def _header(line: str, name: str) -> Header:
    fields = _parse(line)
    again = "Make one with `whyoom simulate -o FILE SCRIPT`."
    damaged = WhyoomError(f"{name} is a whyoom capture whose header is cut off or damaged. {again}")
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        if FORMAT in line[:40]:
            raise damaged
        raise WhyoomError(f"{name} is {'not a whyoom capture' if line else 'empty'}. {again}")
    version = fields.get("version")
    if not isinstance(version, int):
        raise damaged
    if version > VERSION:
        raise WhyoomError(
            f"{name} is a version {version} capture, and this whyoom reads up to version {VERSION}. Upgrade whyoom."
        )
    try:
        cards = [_build(Card, card | {"capability": tuple(card["capability"])}) for card in fields["cards"]]
        header: Header = _build(Header, fields | {"cards": cards})
    except (TypeError, KeyError):
        raise damaged from None
    if not 0 < len(cards) <= _MOST_CARDS or any(
        min(card.capacity, card.in_use) < 0 or len(card.capability) != 2 for card in cards
    ):
        raise damaged
    return header


def _build(kind: Any, fields: dict[str, Any]) -> Any:
    built = kind(**{field.name: fields[field.name] for field in dataclasses.fields(kind) if field.name in fields})
    if not all(check([value]) for check, value in zip(_checks(kind), vars(built).values(), strict=True)):
        raise TypeError(kind)
    return built


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


@cache
def _checks(kind: Any) -> list[Callable[[Any], bool]]:
    return [_check(hint) for hint in typing.get_type_hints(kind).values()]


def _check(hint: Any) -> Callable[[Any], bool]:
    """A test of whether a whole column of values has this type."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (list, tuple):
        items = _check(arguments[0])
        return lambda column: all(type(value) is origin and items(value) for value in column)
    if hint in (int, float):
        return partial(_are_numbers, {int, hint})
    if origin is types.UnionType:  # always with None
        given = _check(arguments[0])
        return lambda column: given([value for value in column if value is not None])
    if typing.is_typeddict(hint):
        fields = list(zip(hint.__annotations__, _checks(hint), strict=True))
        return lambda column: all(
            type(value) is dict and all(name in value and check([value[name]]) for name, check in fields)
            for value in column
        )
    allowed = {str if origin is Literal else origin or hint}
    return lambda column: allowed.issuperset(map(type, column))


def _are_numbers(allowed: set[type], column: Iterable[Any]) -> bool:
    """Of a size that a machine could have given: not NaN, and not too large for arithmetic with floats."""
    values = list(column)
    return allowed.issuperset(map(type, values)) and -_LARGEST_SUM < sum(values) < _LARGEST_SUM


class _Sorter:
    """Turns lines into events, and files them under their process."""

    def __init__(self, store: Store) -> None:
        self.damaged = 0
        self.ends_cut = False
        self.store = store
        self._pid = 0

    def add(self, lines: list[str]) -> None:
        rows = _parse(f"[{','.join(lines)}]")  # one call is several times faster than one for each line
        if rows is None or len(rows) != len(lines):
            rows = [_parse(line) for line in lines]
        if rows:
            self.ends_cut = rows[-1] is None
        by_process: dict[int, list[Event]] = defaultdict(list)
        append, kinds, new = by_process[self._pid].append, KINDS, tuple.__new__
        for row in rows:
            try:
                code = row.pop(0)
                if code in kinds:
                    append(new(kinds[code], row))
                elif code == PROCESS_CODE:
                    self._pid = int(row[0])
                    append = by_process[self._pid].append
            except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
                self.damaged += 1
        for pid, events in by_process.items():
            self.store.add(pid, self._checked(events))

    def _checked(self, events: list[Event]) -> list[Event]:
        """Less those with fields missing or of the wrong type."""
        by_kind: dict[Any, list[Event]] = defaultdict(list)
        for event in events:
            by_kind[type(event)].append(event)
        suspects = {kind for kind, group in by_kind.items() if not _sound(kind, group)}
        if not suspects and Fact not in by_kind:
            return events
        mended = (_mend(event) if type(event) in suspects or type(event) is Fact else event for event in events)
        sound = [event for event in mended if event is not None]
        self.damaged += len(events) - len(sound)
        return sound


def _sound(kind: Any, events: list[Event]) -> bool:
    checks = _checks(kind)
    return set(map(len, events)) == {len(checks)} and all(
        check(map(itemgetter(index), events)) for index, check in enumerate(checks)
    )


def _mend(event: Event) -> Event | None:
    """Drop fields that a later writer added, fill in those that have a default, and upgrade an earlier form."""
    kind: Any = type(event)
    try:
        mended: Event = kind(*event[: len(kind._fields)])
    except TypeError:
        return None
    if type(mended) is Fact and _sound(Fact, [mended]):
        mended = upgraded(mended)
    return mended if _sound(type(mended), [mended]) else None
