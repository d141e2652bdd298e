"""An iterator that cannot be moved, such as one over a file's lines. A leap really draws its items."""

import contextlib
import dis
import itertools
from collections.abc import Iterator
from types import GeneratorType
from typing import Any

from whyoom.core.units import GIB
from whyoom.runtime.loops import gauge, sizes
from whyoom.runtime.loops.net import FULL
from whyoom.runtime.process import session

_BUDGET, _BUDGET_IF_ONLY_END = (5000, GIB, 30_000), (150_000, 8 * GIB, 200_000)  # items, their bytes, and requests


def is_endless(items: Any) -> bool:
    if type(items) in (enumerate, zip):
        return all(map(is_endless, items.__reduce__()[1][: 1 if type(items) is enumerate else None]))
    if type(items) is GeneratorType:  # the compiler leaves out the return after a `while True`
        return not any(each.opname in ("RETURN_VALUE", "RETURN_CONST") for each in dis.get_instructions(items.gi_code))
    return type(items) in (itertools.count, itertools.cycle, itertools.repeat)


class Stream:
    def __init__(self, iterator: Iterator[Any], *, is_only_end: bool) -> None:
        self._iterator, self._budget = iterator, _BUDGET_IF_ONLY_END if is_only_end else _BUDGET
        self._spent = [0, 0, 0]
        self._sizes: list[int] = []
        self._waiting: list[Any] = []  # for the next real iterations
        self._is_counting: bool | None = None
        self._counter: Any = None  # the last item, if it was one
        self.is_over = False

    @property
    def is_spent(self) -> bool:
        return any(spent > most for spent, most in zip(self._spent, self._budget, strict=True))

    def __next__(self) -> Any:
        item = self._waiting.pop(0) if self._waiting else next(self._iterator)
        self._counter = item if sizes.is_counter(item) else None
        return item

    def draw(self, count: int, stride: int) -> int:
        """Passes over up to so many items, and stops at one that is larger than all before. Returns how many."""
        if self._is_counting is None:
            self._is_counting = self._counts(0, 1) or self._counts(3, 1)
        elif (self._waiting or self.is_over) and not self._is_counting:
            return 0
        if self._is_counting:  # whole windows, up to where counters wrap or end
            goes_on = self._counts(0, 1) and sizes.is_counting([self._counter, *self._waiting[:2]])
            passed = next((at for at in range(count) if not (goes_on and self._counts(at, stride))), count)
            if passed := passed // stride * stride:
                self._counter, self._waiting = self._waiting[passed - 1], self._waiting[passed:]
            return passed
        record, requests = max(self._sizes, default=None), gauge.read().requests
        for drawn in range(count):
            if self.is_spent and drawn:
                return drawn
            try:
                item = next(self)
            except StopIteration:
                self.is_over = True
                return drawn
            subject = item[1] if type(self._iterator) is enumerate else item
            size = sizes.bytes_in(subject) or round(max(sizes.features(subject), default=0))
            self._spent[0], self._spent[1] = self._spent[0] + 1, self._spent[1] + sizes.bytes_in(subject)
            if not drawn % 64:
                before, requests = requests, gauge.read().requests
                self._spent[2] += requests - before
            self._sizes.append(size)
            if record is None or size > record * 1.01:
                self._waiting.insert(0, item)
                return drawn
        return count

    def _counts(self, at: int, stride: int) -> bool:
        """Whether counters go up steadily from this item to come. Nothing larger is drawn ahead."""
        ahead, end = self._waiting, at + 2 * stride + 1
        with contextlib.suppress(StopIteration):
            while len(ahead) < end and all(map(sizes.is_counter, ahead[-1:])):
                ahead.append(next(self._iterator))
        return sizes.is_counting(ahead[at:end:stride])

    def doubt_rest(self, where: str, to_come: int | None) -> None:
        """`to_come` is None if only the stream's own end would have ended the loop."""
        if self.is_over or not self.is_spent:
            return
        if to_come is None and not is_endless(self._iterator):
            text = f"Only the first {self._spent[0]:,} items of a stream were drawn, and a later one may be larger."
            session.doubt("undrawn", text, where=where, next=FULL)
        else:
            gauge.doubt_sizes(self._sizes, to_come or 1_000_000, where)
