"""Tells the capture of the large stacks in a loaded library. Each version of a library is read once."""

import contextlib
import functools
import hashlib
import json
import os

from whyoom import core
from whyoom.core.catalog.stacks import DEFAULT_STACK, ORDINARY_STACK
from whyoom.core.errors import WhyoomError
from whyoom.core.settings import cache_folder
from whyoom.runtime.process import frames, session

_SIZES_KEPT = 16  # a recording looks among them for the one that it measured


def report(path: str) -> None:
    cards = list(session.settings.cards)
    for capability in {card.capability for card in cards}:
        indices = [index for index, card in enumerate(cards) if card.capability == capability]
        symbols = {stack: symbol for symbol, stack in _large_stacks(path, capability).items()}
        for stack in sorted(symbols, reverse=True)[:_SIZES_KEPT]:
            _write(path, symbols[stack], stack, indices, frames.caller(), launched=False)


def launched(path: str, symbol: str, card: int, where: str | None) -> int:
    """The stack of a kernel at its first launch, or 0 if every context has room for it."""
    try:
        stack = _large_stacks(path, session.settings.cards[card].capability).get(symbol, 0)
    except (OSError, WhyoomError) as error:
        text = f"The kernels of {os.path.basename(path)} were launched, and their stacks could not be read."
        session.doubt("kernel-stack", text, next=str(error))
        return 0
    _write(path, symbol, stack, [card], where, launched=True)
    return stack


def _write(path: str, symbol: str, stack: int, cards: list[int], where: str | None, *, launched: bool) -> None:
    from whyoom.core.binaries.names import readable
    from whyoom.core.capture.events import KernelStack  # slow to load, and every process imports this file

    if stack > ORDINARY_STACK:
        session.write(KernelStack, path, readable(symbol), stack, cards, where, launched)


def _large_stacks(path: str, capability: tuple[int, int]) -> dict[str, int]:
    """By symbol."""
    status = os.stat(path)
    return _cached(path, capability, status.st_size, status.st_mtime_ns)


@functools.cache
def _cached(path: str, capability: tuple[int, int], *version: int) -> dict[str, int]:
    key = repr((core.__version__, "by symbol", path, version, capability))
    folder = os.path.join(cache_folder() or session.settings.folder, "stacks")
    entry = os.path.join(folder, hashlib.sha256(key.encode()).hexdigest()[:32])
    with contextlib.suppress(OSError, ValueError, TypeError), open(entry, "rb") as saved:
        return {str(symbol): int(stack) for symbol, stack in json.load(saved)}
    from whyoom.core import binaries

    stacks = binaries.stacks(path, capability)
    large = {each.symbol: each.size for each in stacks if each.size and each.size > DEFAULT_STACK}
    with contextlib.suppress(OSError):  # a reader that finds it half written reads the library instead
        os.makedirs(folder, exist_ok=True)
        with open(entry, "w") as file:
            json.dump(list(large.items()), file)
    return large
