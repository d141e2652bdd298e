"""The work area of cuFFT's plans. It picks that by rules of its own, so the size is an estimate."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

from whyoom.core.units import MIB
from whyoom.runtime.process import session

_COMPLEX_BYTES = {0: 8, 4: 8, 1: 16, 5: 16, 2: 4, 6: 4, 14: 4, 15: 4}  # by cudaDataType, real or complex
_REAL = (0, 1, 2, 14)
_WORST = 8  # complex numbers for each element, by its manual
_LARGEST_RADIX = 127  # a length with a larger prime factor is padded for Bluestein's algorithm


def _create(words: Any) -> None:
    ctypes.c_int.from_address(words[0]).value = 1


def _plan(words: Any) -> None:
    rank, batch, source, result = ctypes.c_int(words[1]).value, words[11], words[6] & 0xFF, words[10] & 0xFF
    lengths = list((ctypes.c_int64 * rank).from_address(words[2]))
    whole = batch * math.prod(lengths) * _COMPLEX_BYTES[source]
    if all(map(_is_smooth, lengths)):
        area, most = whole // 2 if source in _REAL or result in _REAL else whole, 2 * whole
    else:
        area, most = whole, _WORST * whole
    ctypes.c_size_t.from_address(words[12]).value = area
    if most >= MIB:
        text = "cuFFT's work area is an estimate: one copy of the transformed data."
        session.doubt("workspace", text, bound=most - area, next="`whyoom record` measures it on a real GPU.")


def _is_smooth(length: int) -> bool:
    for factor in range(2, _LARGEST_RADIX + 1):
        while length > 1 and length % factor == 0:
            length //= factor
    return length == 1


ANSWERS: dict[str, Callable[[Any], int | None]] = {"cufftCreate": _create, "cufftXtMakePlanMany": _plan}
