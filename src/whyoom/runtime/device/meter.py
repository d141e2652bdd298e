"""What this process holds on the cards, read off the books."""

from itertools import takewhile
from typing import NamedTuple

from whyoom.core.units import MIB
from whyoom.runtime.device import books
from whyoom.runtime.device.books import Memory
from whyoom.runtime.device.cards import device, opened


class Reading(NamedTuple):
    level: int
    peak: int  # since the reading before
    requests: int  # so far


def read() -> Reading:
    books.settle()
    level = peak = requests = 0
    for each in opened.values():
        level, peak, requests = level + each.level, peak + each.peak, requests + each.requests
        each.highest, each.peak = max(each.highest, each.peak), each.level
    return Reading(level, peak, requests)


def blocks() -> list[Memory]:
    """Those that are live."""
    books.settle()
    return list(books.live.values())


def holds_large(first: int, last: int) -> bool:
    """Whether a block of the large pool is live that was made between these marks."""
    newer = takewhile(lambda each: each.number > first, reversed(blocks()))
    return any(each.number < last and each.size > MIB for each in newer)


def largest() -> int:
    """Of the blocks that raised a peak."""
    return max((each.largest for each in list(opened.values())), default=0)


def mark() -> int:
    """A number that parts the blocks made so far from those to come."""
    books.settle()
    return next(books.numbers)


def allocated() -> int:
    books.settle()
    return sum(each.level for each in list(opened.values()))


def room() -> int:
    """What the smallest card in use offers to tensors."""
    return min((each.card.capacity - sum(each.outside.values()) for each in list(opened.values())), default=0)


def has_failed() -> bool:
    """Whether a request has surely found no room. A failure that only the replay finds does not count."""
    return any(
        max(each.highest, each.peak) + sum(each.outside.values()) + each.card.in_use > each.card.capacity
        for each in list(opened.values())
    )


def hold(index: int, kind: str, size: int, uncertainty: int) -> None:
    """From now on this process has `size` bytes of this kind outside the allocator, and so a context."""
    books.settle()
    device(index).hold(kind, size, uncertainty)


def in_use() -> bool:
    """Whether this process has a context on any card."""
    return bool(opened)
