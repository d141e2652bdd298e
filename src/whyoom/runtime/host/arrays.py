"""Counts NumPy's sizeable arrays. In a simulation, those that would fill this machine become mappings."""

import functools
import math
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from whyoom.core.units import GIB, MIB
from whyoom.runtime.host import ledger, lifetimes, origins, pages
from whyoom.runtime.host.ledger import SIZEABLE
from whyoom.runtime.process import patches, session

_CONSTANTS = 64 * MIB
_SMALLEST_RING, _RING_PERIOD, _MOST_REPEATS = GIB, 64 * MIB, 2048


def install() -> None:
    numpy: Any = np
    # `ones`, `full` and the `_like` forms call `empty` or `empty_like`, then `copyto`. They stay as they are, since
    # other array types recognise them by identity.
    inner = numpy.ones.__globals__
    for name in ("empty", "empty_like"):
        inner[name] = _counting(inner[name], will_fill=True)
    for name in ("zeros", "empty", "empty_like"):
        patches.replace(numpy, name, _StandIn.of(getattr(numpy, name)))
    if session.settings.mode == "simulate":
        inner["multiarray"] = types.SimpleNamespace(**vars(inner["multiarray"]) | {"copyto": _copy_to})


def count_copy(copy: Any, frame: types.FrameType) -> None:
    """For an array that a library made from one of its buffers."""
    reference = weakref.ref(copy if copy.base is None else copy.base)
    _count(copy, lambda: reference() is not None, origins.origin(frame, is_copy=True), filled=True)


def is_ring(array: Any) -> bool:
    return type(array) is np.ndarray and isinstance(array.base, pages.Ring)


def blank_copy(ring: Any, shape: tuple[int, ...]) -> Any:
    """In place of a copy of a whole ring: zeros, but for as many of its first elements as a ring really holds."""
    copy = np.ndarray(shape, ring.dtype, pages.Reservation(ring.nbytes))
    count = _RING_PERIOD // ring.itemsize
    copy.reshape(-1)[:count] = ring.reshape(-1)[:count]
    return copy


class _StandIn(functools.partial[Any]):
    """Like the built-in function that it replaces, it equals that, pickles by name and never binds as a method."""

    __wrapped__: Any

    @classmethod
    def of(cls, real: Callable[..., Any]) -> "_StandIn":
        stand_in = cls(_counting(real, will_fill=False))
        functools.update_wrapper(stand_in, real)
        stand_in.__module__ = "numpy"
        return stand_in

    def __get__(self, instance: object, owner: object = None) -> "_StandIn":
        return self

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def _counting(real: Callable[..., Any], *, will_fill: bool) -> Callable[..., Any]:
    may_map, plain = session.settings.mode == "simulate", np.ndarray

    def make(*args: Any, **kwargs: Any) -> Any:
        try:
            array = real(*args, **kwargs)
        except MemoryError as error:
            shape, dtype = getattr(error, "shape", None), getattr(error, "dtype", None)
            if not may_map or shape is None or dtype is None or dtype.hasobject:
                raise
            order = kwargs.get("order", args[2] if len(args) > 2 else None)
            if (array := _mapped(shape, dtype, None, "F" if order == "F" else "C", will_fill)) is None:
                raise
            return array
        if type(array) is not plain or array.nbytes < SIZEABLE or array.dtype.hasobject:
            return array
        if will_fill and may_map and array.nbytes >= _CONSTANTS:
            mapped = _mapped(array.shape, array.dtype, array.strides, None, will_fill)
            return array if mapped is None else mapped
        if may_map and array.flags.c_contiguous and _ring_period(array.shape, array.dtype):
            ring = _mapped(array.shape, array.dtype, None, "C", will_fill)
            return array if ring is None else ring
        del array  # nothing was written to it, so making it again costs little
        array, is_alive = lifetimes.watched(lambda: real(*args, **kwargs))
        _count(array, is_alive, _origin(), filled=will_fill)
        return array

    return make


def _ring_period(shape: Any, dtype: Any) -> int:
    """An agent's buffer of images is filled row by row, and no size depends on them, so its rows can share pages."""
    size = math.prod(shape) * dtype.itemsize
    is_images = len(shape) >= 3 and (dtype.kind == "f" or dtype == np.uint8)
    if size < _SMALLEST_RING or not is_images or _origin().name not in origins.BUFFERS:
        return 0
    rows = math.lcm(size // shape[0], pages.PAGE)
    period: int = rows * math.ceil(max(_RING_PERIOD, size // _MOST_REPEATS) / rows)
    return period if 2 * period <= size else 0


def _mapped(shape: Any, dtype: Any, strides: Any, order: Any, will_fill: bool) -> Any:
    period = _ring_period(shape, dtype) if order == "C" and not will_fill else 0
    try:
        reservation = (pages.Ring if period else pages.Reservation)(math.prod(shape) * dtype.itemsize)
        array = np.ndarray(shape, dtype, reservation, strides=strides, order=order)
        if isinstance(reservation, pages.Ring):
            reservation.fold(array.ctypes.data, period)
    except (OSError, OverflowError):  # beyond even the address space
        return None
    reference = weakref.ref(reservation)
    _count(array, lambda: reference() is not None, _origin(), filled=will_fill)
    return array


def _origin() -> origins.Origin:
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(("numpy.", __name__)):
        frame = frame.f_back
    return origins.origin(frame)


def _count(array: Any, is_alive: Callable[[], bool], origin: origins.Origin, *, filled: bool) -> None:
    address = array.ctypes.data
    where = lambda: address if is_alive() else None  # noqa: E731
    ledger.add(ledger.Array(origin, array.nbytes, array.shape, str(array.dtype), where, filled))


def _copy_to(target: Any, value: Any, **options: Any) -> None:
    """Only `ones` and its kin come here, each with an array that it has just made."""
    if type(target) is np.ndarray and isinstance(target.base, pages.Reservation) and np.size(value) == 1:
        element = np.zeros(1, target.dtype)
        np.copyto(element, np.reshape(value, ()), **options)
        try:
            if any(element.tobytes()):
                pieces = [element.tobytes() * pages.PAGE] * (pages.period(target.size) // pages.PAGE)
                pages.Tile(pieces).lay(target.ctypes.data, target.nbytes)
            return
        except OSError:  # out of mappings or descriptors
            pass
    np.copyto(target, value, **options)
