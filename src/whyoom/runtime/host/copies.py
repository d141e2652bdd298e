"""Keeps copies and casts of patterned tensors as cheap as the originals."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from whyoom.core.units import KIB
from whyoom.runtime import values
from whyoom.runtime.host import pages, patterns, tensors
from whyoom.runtime.process.torch_compat import kernels
from whyoom.runtime.process.torch_compat.kernels import Kernel
from whyoom.runtime.values.stand_ins import FLOATS, new_seed

_SMALLEST = 128 * KIB
_PERIOD = 1 << 20  # elements, so that a layer takes few mappings
_WIDEST = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}

_followed: dict[int, Any] = {}
_under_way: list[None] = []
_undo: Callable[[], None] | None = None
_changing = threading.RLock()


def follow(tensor: Tensor) -> None:
    """Even `x * 2` makes a copy inside, so copies cross into Python only while a patterned tensor is alive."""
    global _undo
    storage = tensor.untyped_storage()
    key = id(storage)
    tensors.mark_filled(tensor)
    with _changing:
        _followed[key] = weakref.ref(storage, lambda _: _drop(key))
        _undo = _undo or kernels.wrap_for_now("copy_", _copying)


def leave_stand_ins(tensor: Tensor) -> bool:
    """As `leave_blank`, with floats like those on the device."""
    period = pages.period(0, _PERIOD)
    start = new_seed() * pages.PAGE % period
    return leave_blank(tensor, patterns.Pattern("uniform_", FLOATS, (torch.float32, tensor.dtype), period, start))


def leave_blank(tensor: Tensor, pattern: patterns.Pattern = patterns.ZEROS) -> bool:
    """For a download of values that nobody computed: zeros that take no RAM. False if the memory cannot be so."""
    if blank := patterns.lay(tensor, pattern):
        values.mark_host_uncomputed(tensor)
        follow(tensor)
    return blank


def overwritten(tensor: Tensor) -> None:
    if values.host_state(tensor) == values.UNCOMPUTED and patterns.is_whole(tensor):
        tensor.untyped_storage().whyoom_uncomputed = False  # type: ignore[attr-defined]


def _drop(key: int) -> None:
    global _undo
    with _changing:
        _followed.pop(key, None)
        if _undo and not _followed and not _under_way:
            undo, _undo = _undo, None
            undo()


def _copying(real: Kernel) -> Kernel:
    def kernel(keys: Any, target: Tensor, source: Any, *rest: Any) -> Any:
        _under_way.append(None)
        try:
            if not isinstance(source, Tensor):  # the dispatcher unwraps numbers on the way here
                dtype = torch.uint64 if type(source) is int and source >> 63 == 1 else _WIDEST[type(source)]
                source = torch.tensor(source, dtype=dtype, device="cpu")
            if target.nbytes < _SMALLEST:
                real(keys, target, source, *rest)
            else:
                for part, origin in _differing_parts(target, source):
                    real(keys, part, origin, *rest)
            return target
        finally:
            _under_way.pop()

    return kernel


def _differing_parts(target: Tensor, source: Tensor) -> list[tuple[Tensor, Tensor]]:
    if values.host_state(source) != values.UNCOMPUTED:
        overwritten(target)
    elif patterns.is_whole(target):
        values.mark_host_uncomputed(target)
    pattern = patterns.of(source.untyped_storage())
    parts = patterns.parts_to_copy(target, source, pattern) if pattern else None
    if parts is None:
        return [(target, source)]
    follow(target)
    return parts
