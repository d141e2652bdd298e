"""Counts the operators that run on the card, from which the analysis works out the time.

A call is described once for its shapes. What ran between two marks is a stretch, which is also written out only once.
"""

import os
import threading
from typing import Any

from torch import Tensor

from whyoom.core.capture import events
from whyoom.runtime.process import session

_LONGEST = 16_384  # of a stretch, in numbers
_OPTIMIZERS = 8  # whose steps are marked, since a job may have one for each parameter

_calls: dict[tuple[Any, ...], int] = {}
_recent: list[int] = []  # each call's site and id
_stretches: dict[tuple[int, ...], int] = {}
_optimizers: dict[int, int] = {}  # by id, in the order of their first steps
_position = 0  # stretches and repeats, so far
_marking = threading.RLock()
_elements = Tensor.numel


def count(site: int, op: str, inputs: list[Tensor], result: Any, flags: tuple[str, ...] = ()) -> int:
    """Gives the call's number. Its signature has only as much as tells calls apart."""
    made = (result.shape, result.dtype) if type(result) is Tensor else None
    layouts = [(each.shape, each.stride(), each.dtype) for each in inputs[:2]]
    signature: tuple[Any, ...] = op, flags, made, *layouts, sum(map(_elements, inputs[2:]))
    if made is None and type(result) is tuple:
        signature += tuple(_elements(each) if type(each) is Tensor else None for each in result)
    if (number := _calls.get(signature)) is None:
        results = [each for each in (result if type(result) in (tuple, list) else [result]) if isinstance(each, Tensor)]
        number = _describe(signature, op, list(map(_operand, inputs)), list(map(_operand, results)), flags)
    return again(site, number)


def again(site: int, number: int) -> int:
    _recent.extend((site, number))
    if len(_recent) > _LONGEST:
        mark()
    return number


def count_foreign(site: int, size: int) -> None:
    """An extension's kernel was given so many bytes."""
    if (number := _calls.get(signature := (size,))) is None:
        number = _describe(signature, "foreign", [{"dims": [size], "strides": [1], "dtype": "uint8"}], [], ())
    _recent.extend((site, number))


def mark() -> int:
    """The present position, for `repeat`."""
    global _position
    with _marking:
        if stretch := tuple(_recent):
            del _recent[: len(stretch)]  # other threads may be appending
            new = () if stretch in _stretches else stretch
            number = _stretches.setdefault(stretch, len(_stretches))
            session.write(events.Stretch, number, list(new[::2]), list(new[1::2]))
            _position += 1
        return _position


def repeat(start: int, end: int, times: float) -> None:
    """What lies between these marks would have run so many more times now."""
    global _position
    if start < end:
        with _marking:
            mark()
            session.write(events.Repeated, start, end, times)
            _position += 1


def step(optimizer: object) -> None:
    """Its step has ended."""
    if _calls and (id(optimizer) in _optimizers or len(_optimizers) < _OPTIMIZERS):
        mark()
        session.write(events.Stepped, _optimizers.setdefault(id(optimizer), len(_optimizers)))


def lose_count() -> None:
    """The real job would go on for longer, and nothing says how long."""
    session.write(events.Unending)


def _describe(
    signature: tuple[Any, ...],
    op: str,
    inputs: list[events.Operand],
    results: list[events.Operand],
    flags: tuple[str, ...],
) -> int:
    with _marking:
        _calls[signature] = number = len(_calls)
        session.write(events.Call, number, op, inputs, results, list(flags))
    return number


def _operand(tensor: Tensor) -> events.Operand:
    return {"dims": list(tensor.shape), "strides": list(tensor.stride()), "dtype": str(tensor.dtype)[6:]}


def _forget_parent() -> None:
    global _position, _marking
    _position, _marking = 0, threading.RLock()
    for table in (_calls, _recent, _stretches, _optimizers):
        table.clear()


os.register_at_fork(after_in_child=_forget_parent)
session.before_end.append(mark)
