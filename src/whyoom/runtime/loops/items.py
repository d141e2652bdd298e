"""The iterators that dry iterations draw from. They cannot be wound back, so what was drawn waits for its turn."""

import contextlib
import math
import operator
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import count, cycle, islice, repeat
from numbers import Real
from queue import Empty
from types import GeneratorType
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.utils.data import dataloader

from whyoom.core.units import GIB, MIB
from whyoom.runtime.device import meter
from whyoom.runtime.loops import gauge, hooks
from whyoom.runtime.loops.dry import journal, unknown
from whyoom.runtime.loops.dry.scout import GAP, Scout, is_array, on_device
from whyoom.runtime.loops.dry.unknown import PLAIN
from whyoom.runtime.process import session

END: Any = object()
FULL = "--full runs every step."

_KEPT = 128 * MIB  # of items that wait
_DRAWS = 3_000_000  # of items that cost next to nothing
_ALIKE, _VARIED, _ONLY_END = (1000, GIB), (5000, 2 * GIB), (120_000, 16 * GIB)  # new tensors, and their bytes
_WORK = 150_000  # requests that drawing may make
_SETTINGS = 48  # items that are all run, of those that are neither data nor numbers: a name may choose anything
_QUEUED, _STARVED_SECONDS = (40_000, 4 * GIB), 5
_RANDOM_STATE = 32 * 1024


class _Drawing(threading.local):
    dry = 0  # how deep in draws for dry iterations
    real = 0  # items that real iterations have taken


drawing = _Drawing()


class Measure(NamedTuple):
    numbers: list[int]  # its tensors' dimensions, and its lists' lengths
    bytes: int
    identity: int  # of its first tensor
    is_on_device: bool


def measure(item: Any) -> Measure:
    numbers: list[int] = []
    size = identity = 0
    is_on_device = False
    pending = [(item, 3 + (_uncounted(item) is not item))]
    while pending:
        part, depth = pending.pop()
        if type(part) in PLAIN or type(part) in unknown.UNKNOWNS:
            continue
        if isinstance(part, Tensor) or is_array(part):
            if not getattr(part, "is_nested", False):
                numbers += part.shape
                size += part.size * part.itemsize if is_array(part) else part.numel() * part.element_size()
            identity, is_on_device = identity or id(part), is_on_device or not getattr(part, "is_cpu", True)
        elif isinstance(part, list | tuple):
            numbers.append(len(part))
            if depth and part and not (len(part) > 8 and type(part[0]) in PLAIN):
                pending += ((each, depth - 1) for each in part[:256])
        elif depth and not isinstance(part, nn.Module | type):
            parts = part if isinstance(part, Mapping) else getattr(part, "__dict__", {})
            pending += ((each, depth - 1) for each in islice(parts.values(), 64))
    return Measure(numbers, size, identity, is_on_device)


def filled_in(value: Any, real: Any) -> Any:
    """With the parts of a real item for those that are unknown."""
    if type(value) is type(real) is tuple and len(value) == len(real):
        return tuple(map(filled_in, value, real))
    if type(value) is type(real) is dict and value.keys() == real.keys():
        return {key: filled_in(part, real[key]) for key, part in value.items()}
    return real if unknown.within(value) else value


def count_left(items: Any) -> int | None:
    if type(items) is enumerate:
        return count_left(items.__reduce__()[1][0])
    if type(items) is zip:
        return min((each for each in map(count_left, items.__reduce__()[1]) if each is not None), default=None)
    if type(items) is GeneratorType and items.gi_frame is not None and "tqdm" in items.gi_code.co_filename:
        return count_left(getattr(items.gi_frame.f_locals.get("self"), "iterable", None))
    try:
        if isinstance(items, dataloader._BaseDataLoaderIter):
            return len(items) - items._num_yielded
        return hint if (hint := operator.length_hint(items, -1)) >= 0 else None
    except Exception:  # a stream's, or whatever the script's own `__len__` raises
        return None


def _is_endless(items: Any) -> bool:
    if type(items) in (enumerate, zip):
        return all(map(_is_endless, items.__reduce__()[1][: 1 if type(items) is enumerate else None]))
    return type(items) in (count, cycle, repeat)


def source_of(iterator: Iterator[Any]) -> "Source":
    """For one that `next` is called on."""
    if id(iterator) not in hooks.drawn_ahead:
        hooks.drawn_ahead[id(iterator)] = Source(iterator, count_left(iterator))
    return hooks.drawn_ahead[id(iterator)]  # type: ignore[return-value]


def source_of_queue(queue: Any) -> "Source":
    if id(queue) not in hooks.drawn_ahead:
        hooks.drawn_ahead[id(queue)] = Source(_Queued(queue), None)
    return hooks.drawn_ahead[id(queue)]  # type: ignore[return-value]


class _Queued:
    """What a thread or a process puts into a queue. It may be waiting for work that dry iterations leave out."""

    def __init__(self, queue: Any) -> None:
        self._queue, self._is_starved = queue, False

    def __iter__(self) -> "_Queued":
        return self

    def __next__(self) -> Any:
        if not drawing.dry:
            return self._queue.get()
        if not self._is_starved:
            with contextlib.suppress(Empty, TypeError):  # one kind of queue takes no timeout
                item = self._queue.get(timeout=_STARVED_SECONDS)
                self._is_starved = item is None  # the usual sign that nothing follows
                return item
        self._is_starved = True
        raise StopIteration


class _Drawn(NamedTuple):
    item: Any
    measure: Measure | None = None
    random_states: list[tuple[Any, Any]] | None = None  # after it, of the generators that dry iterations use too
    error: Exception | None = None
    weight: int = 0  # what it costs to keep waiting


class Source:
    """Once its budget is spent it draws no more, and repeats its last item, with the counters in that going on."""

    def __init__(self, iterator: Iterator[Any], length: int | None, *, is_only_end: bool = False) -> None:
        self._iterator, self.length = iterator, length
        self._is_only_end = is_only_end and length is None and not _is_endless(iterator)
        self._record = 0.0  # the largest item
        self.position = 0  # leaps move it, as any counter
        self._waiting: deque[_Drawn] = deque()
        self._first = 0  # the position of the first of those
        self._last: deque[Any] = deque(maxlen=2)
        self._identity = 0
        self._sizes: list[int] = []  # of the items that were new tensors
        self._is_varied = self._is_loaded = False  # the second, by a data loader, which keeps its own budget
        self._end: int | None = None
        self._draws = self._bytes = self._work = self._weight = 0
        self._is_counter = type(iterator).__name__ in ("range_iterator", "longrange_iterator", "count")
        self._stopped_at: int | None = None

    @property
    def left(self) -> int | None:
        return None if self.length is None else max(0, self.length - self.position)

    @property
    def is_heavy(self) -> bool:
        return self._weight >= _KEPT

    @property
    def may_signal(self) -> bool:
        """Whether an item may say that none follows, so that no leap must pass over it."""
        return type(self._iterator) is _Queued and self._stopped_at is None

    @property
    def is_needed(self) -> bool:
        return bool(self._waiting)

    def __iter__(self) -> "Source":
        return self

    def __next__(self) -> Any:
        drawing.real += 1
        found = self._at(self.position, None)
        self.position += found.item is not END
        self.forget_passed()
        if found.error:
            raise found.error
        if found.item is END:
            raise StopIteration
        return found.item

    def draw(self, scout: Scout, site: int) -> Any:
        found = self._at(self.position, scout)
        if found.error:
            raise found.error
        if found.item is not END:
            scout.store(vars(self), "position", self.position + 1)
        if self.length is not None and not self._is_counter:
            scout.probes[site + 3] = GAP, self.position - self.length, None
        scout.draws += not self._is_counter and (bool(found.measure) or type(self._iterator) is not enumerate)
        if found.measure:
            on_device.add(site)
            scout.note(site, found.measure.numbers)
        elif found.item is not END and not isinstance(subject := _uncounted(found.item), Real):
            scout.choose(site, (0, subject if type(subject) is str else self.position), _SETTINGS)
        return found.item

    def look_at(self, count: int, scout: Scout) -> None:
        """Draw up to the item that a leap would land on, which may show that there are fewer."""
        self._at(self.position + count, scout)

    def forget_passed(self) -> None:
        while self._waiting and self._first < self.position:
            self._weight -= self._waiting.popleft().weight
            self._first += 1

    def tell_undrawn(self, where: str, *, is_cut: bool = False) -> None:
        if self._is_only_end and (is_cut or self._stopped_at is not None):
            text = f"Only the first {self._draws:,} items of a stream were drawn, and a later one may be larger."
            session.doubt("undrawn", text, where=where, next=FULL)
        elif self._stopped_at is not None and self._sizes:
            doubt_sizes(self._sizes, self.position - self._stopped_at, where)

    def _at(self, position: int, scout: Scout | None) -> _Drawn:
        if position < self._first + len(self._waiting):
            found = self._waiting[position - self._first]
            for generator, state in found.random_states or ():
                if scout:
                    scout.journal.will_draw(generator)
                journal.set_random_state(generator, state)
            return found
        if scout is None or self._is_counter or self._stopped_at is not None:
            return self._reach(position, scout)
        with scout.journal.without_unknowns():
            return self._reach(position, scout)

    def _reach(self, position: int, scout: Scout | None) -> _Drawn:
        passed = position - self._first - len(self._waiting)
        largest = None
        if passed:  # by a leap
            self._first += len(self._waiting) + passed
            self._waiting.clear()
            self._weight = 0
            largest = self._pass_over(position, passed, scout)
        found = self._draw(position, scout)
        if passed and found.item is END and self._end is not None and self._last:
            self.length, self._first = self._end, self._end - 1
            last = self._last[-1]
            self._waiting.append(largest._replace(item=_recounted(largest.item, last)) if largest else _Drawn(last))
        elif largest is not None and not found.error:
            found = largest if found.item is END else largest._replace(item=_recounted(largest.item, found.item))
        if found.item is not END:
            self._waiting.append(found)
            self._weight += found.weight
        return found

    def _pass_over(self, position: int, count: int, scout: Scout | None) -> _Drawn | None:
        """Returns the largest item among them, if none before was as large."""
        largest = None
        for at in range(position - count, position):
            if self._stopped_at is not None:
                break
            record = self._record
            if (found := self._draw(at, scout, is_kept=False)).item is END or found.error:
                return found if found.error else largest
            if self._record > record:
                largest = found
        return largest

    def _draw(self, position: int, scout: Scout | None, *, is_kept: bool = True) -> _Drawn:
        if self._stopped_at is None and len(self._last) == 2 and self._is_spent():
            self._stopped_at = position - 1
        if self._stopped_at is not None:
            ends = self._is_only_end or (self.length is not None and position >= self.length)
            return _Drawn(END if ends else _counted_on(self._last[0], self._last[1], position - self._stopped_at))
        requests = gauge.read().requests if scout and self._identity else None
        batches = gauge.tally.batches
        is_watched = scout and is_kept and not (self._last and type(_uncounted(self._last[-1])) in PLAIN)
        level = meter.allocated() if is_watched else math.inf
        drawing.dry += bool(scout)
        try:
            item = next(self._iterator, END)
        except Exception as error:  # the script's own, which it meets when a real iteration gets there
            return _Drawn(None, error=error)
        finally:
            drawing.dry -= bool(scout)
        self._is_loaded |= gauge.tally.batches > batches
        if item is END:
            self._end = position if self._end is None else self._end
            return _Drawn(END)
        self._draws += 1
        if self._last and self._identity:  # of the one before, only the counters are needed
            self._last[-1] = _recounted(None, self._last[-1])
        self._last.append(item)
        states, weight = None, 0
        if type(item) in PLAIN or not (found := measure(item)).identity:
            if isinstance(subject := _uncounted(item), int | float):
                self._record = max(self._record, subject)
            # Its tensors may lie too deep to be found. Many such items, waiting, would fill the card.
            return _Drawn(item, weight=_KEPT * (level < math.inf and meter.allocated() > level))
        if found.identity != self._identity:
            self._identity, self._bytes = found.identity, self._bytes + found.bytes * (not found.is_on_device)
            self._is_varied |= bool(self._sizes) and found.bytes != self._sizes[-1]
            self._sizes.append(found.bytes)
            is_larger = found.bytes > self._record
            self._record = max(self._record, found.bytes)
            self._work += gauge.read().requests - requests if requests is not None and not gauge.tally.batches else 0
            if scout and is_kept:
                states = [(each, journal.random_state(each)) for each, _ in scout.journal.generators.values()]
                weight = _RANDOM_STATE * len(states) + (_KEPT * is_larger if found.is_on_device else found.bytes)
                if found.is_on_device and not is_larger and self._waiting and self._waiting[-1].measure:
                    item, found = _recounted(self._waiting[-1].item, item), self._waiting[-1].measure  # it would count
        return _Drawn(item, found, states, weight=weight)

    def _is_spent(self) -> bool:
        if self._is_counter:
            return True
        is_whole = self._is_only_end or self.length is not None or self._is_loaded
        most, size = _ONLY_END if is_whole else _VARIED if self._is_varied else _ALIKE
        if type(self._iterator) is _Queued:
            most, size = _QUEUED
        if meter.has_failed():
            most, size = _ALIKE
        work = _WORK * (10 if self._is_only_end else 1)
        cheap = _DRAWS // (6 if self._sizes else 1)
        return self._draws > cheap or len(self._sizes) > most or self._bytes > size or self._work > work


def doubt_sizes(sizes: list[int], to_come: float, where: str | None) -> None:
    """For items that were never drawn, going by those that were."""
    if to_come > 0 and (more := gauge.beyond_highest(sizes, to_come)) > 0:
        height = gauge.highest - meter.allocated()
        text = "Sizes vary from item to item, and not all were drawn, so a later one may need more."
        session.doubt("undrawn", text, where=where, bound=round(height * more / max(sizes)), next=FULL)


def _counted_on(before: Any, last: Any, count: int) -> Any:
    if type(before) is type(last) is int:
        return last + (last - before) * count
    if type(before) is type(last) is tuple and len(before) == len(last) and type(last[0]) is int:
        return (_counted_on(before[0], last[0], count), *last[1:])
    return last


def _uncounted(item: Any) -> Any:
    return item[1] if type(item) is tuple and len(item) == 2 and type(item[0]) is int else item


def _recounted(item: Any, other: Any) -> Any:
    """With the count that `enumerate` gave the other."""
    if type(other) is tuple and other and type(other[0]) is int:
        return (other[0], *(item[1:] if type(item) is tuple else [None] * (len(other) - 1)))
    return item
