"""Counts PyTorch's sizeable host tensors. In a simulation, those that this machine cannot allocate become mappings."""

import functools
import re
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from whyoom.core.units import MIB
from whyoom.runtime.host import ledger, origins, patterns
from whyoom.runtime.host.ledger import SIZEABLE
from whyoom.runtime.process import session
from whyoom.runtime.process.torch_compat.kernels import Around, Kernel, wrap

_FILLED_AT_ONCE = 64 * MIB  # a smaller tensor is taken to be written to right away
_SIMULATOR = ("whyoom.runtime.device.", "whyoom.runtime.values")
_ON_THE_SCRIPTS_BEHALF = re.compile(r".*\.device\.calls")


def install() -> None:
    wrapped: dict[str, Around] = {
        "empty.memory_format": functools.partial(_allocating, torch.empty),
        "empty_strided": functools.partial(_allocating, torch.empty_strided),
        "cat": _joining,
    }
    wrap(wrapped.items(), "CPU")


def mark_filled(tensor: Tensor) -> None:
    """The real run would have written all of it."""
    if array := getattr(tensor.untyped_storage(), "whyoom_array", None):
        array.filled = True


def _allocating(describe: Callable[..., Tensor], real: Kernel) -> Kernel:
    may_map = session.settings.mode == "simulate"

    def kernel(keys: Any, *args: Any, **options: Any) -> Any:
        try:
            tensor = real(keys, *args, **options)
        except RuntimeError as error:
            if not may_map or "allocate memory" not in str(error):
                raise
            tensor = patterns.reserved_like(describe(*args, **options | {"device": "meta"}))
            if tensor is None:
                raise
        if tensor.nbytes >= SIZEABLE:
            _count(tensor, filled=tensor.nbytes < _FILLED_AT_ONCE)
        return tensor

    return kernel


def _joining(real: Kernel) -> Kernel:
    """`cat` and `stack` make their result without `empty`, and it is often the largest array of a step."""

    def kernel(keys: Any, *args: Any) -> Any:
        with ledger.copying():
            tensor = real(keys, *args)
            if tensor.nbytes >= SIZEABLE:
                _count(tensor, filled=True)
            return tensor

    return kernel


def _count(tensor: Tensor, *, filled: bool) -> None:
    frame = sys._getframe(1)  # a frame that held itself would keep the script's tensors alive
    storage: Any = tensor.untyped_storage()
    if _is_a_simulated_value(frame) or hasattr(storage, "whyoom_array"):
        return
    reference = weakref.ref(storage)

    def address() -> int | None:
        alive = reference()  # once shared between processes, it is measured instead
        return None if alive is None or alive.is_shared() else alive.data_ptr() or None

    dtype = str(tensor.dtype).removeprefix("torch.")
    storage.whyoom_array = ledger.Array(origins.origin(frame), storage.nbytes(), tensor.shape, dtype, address, filled)
    ledger.add(storage.whyoom_array)


def _is_a_simulated_value(frame: FrameType | None) -> bool:
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith(("torch.", "whyoom.runtime.host.", "whyoom.runtime.process.torch_compat.")):
            return module.startswith(_SIMULATOR) and not _ON_THE_SCRIPTS_BEHALF.fullmatch(module)
        frame = frame.f_back
    return False
