"""Values on their way out of the device, and checks on them that would stop a script."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from whyoom.core.units import MIB
from whyoom.runtime import values
from whyoom.runtime.host.copies import leave_blank, leave_stand_ins
from whyoom.runtime.host.fills import WEIGHTS
from whyoom.runtime.values import REAL, UNCOMPUTED, outcomes, stand_ins
from whyoom.runtime.values.computing import GUESSED_INTEGERS

_LARGEST_STAND_IN = 16 * MIB  # a larger download is left as untouched pages, so that saving a model costs no RAM
_LARGEST_SPREAD = 128 * MIB

readers: list[Callable[[Any], None]] = []  # hear of each guess that reaches the host


def download(target: Tensor, source: Tensor) -> Tensor:
    found = values.memory_of(source)
    for hear in readers if found.state != REAL else ():
        hear(_readable(source).item() if source.numel() == 1 else None)
    largest = _LARGEST_SPREAD if isinstance(found.fill, stand_ins.Spread) else _LARGEST_STAND_IN
    if found.host is None and found.state != REAL and target.nbytes >= largest and leave_blank(target):
        return target
    # A pinned tensor must keep its own pages. `torch.save` asks for bytes, whose stand-in is zero.
    if target.nbytes >= WEIGHTS and found.state == UNCOMPUTED and found.fill is None and not target.is_pinned():
        if target.is_floating_point() and source.is_floating_point() and leave_stand_ins(target):
            return target
        if source.dtype is torch.uint8 and leave_blank(target):
            return target
    return target.copy_(_readable(source))


def item(tensor: Tensor) -> Any:
    value = _readable(tensor).item()
    for hear in readers if values.state_of(tensor) != REAL else ():
        hear(value)
    return value


def copy_uncomputed(target: Tensor, source: Tensor) -> bool:
    """Whether that is all there is to this copy. It may be floats seen as bytes, so no stand-ins are made."""
    if source.get_device() < 0 or (given := values.memory_of(source)).state != UNCOMPUTED:
        return False
    if isinstance(given.fill, stand_ins.Spread) and target.numel() <= GUESSED_INTEGERS:  # its layout may differ
        return False
    if is_whole := values.covers(target, found := values.memory_of(target)):
        values.forget(found, outcomes.described(source))
    return is_whole


def pass_if_guessed(verdict: Tensor) -> Tensor:
    """For what distributions validate their arguments with."""
    if values.state_of(verdict) != REAL:
        values.forget(values.memory_of(verdict), True)
    return verdict


def assert_async(condition: Tensor, message: str = "device-side assert triggered") -> None:
    if values.state_of(condition) == REAL and not item(condition):
        raise RuntimeError(message)


def _readable(tensor: Tensor) -> Tensor:
    found = values.memory_of(tensor)
    host = values.readable(tensor, found)
    if found.state != REAL and found.host is not None and host.is_floating_point():
        return host.nan_to_num(1e-3, 1e4, -1e4)  # stand-ins can lead outside a function's domain
    return host
