"""What the recorder asks of a real device and of autograd, and the private functions whose calls it hears of."""

from collections.abc import Callable
from typing import Any

import torch

_C: Any = torch._C

# Each is an owner and the names that releases of torch give to one kind of function. A release may lack some.
PEAK_RESETS = _C, ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats")
COUNT_RESETS = _C, ("_cuda_resetAccumulatedMemoryStats", "_accelerator_resetAccumulatedStats")
FRACTION_SETTERS = _C, ("_cuda_setMemoryFraction",)
HISTORY_SWITCHES = _C, tuple(name for name in dir(_C) if name.startswith("_cuda_record_memory_history"))
NODE_HOOK_PUSHES = _C._autograd, ("_push_node_creation_hook",)
NODE_HOOK_POPS = _C._autograd, ("_pop_node_creation_hook",)

push_node_hook = getattr(_C._autograd, "_push_node_creation_hook", None)  # from torch 2.14
pop_node_hook: Any = getattr(_C._autograd, "_pop_node_creation_hook", None)
is_jit_tracing: Callable[[], object] = _C._get_tracing_state


def is_cuda_build() -> bool:
    return hasattr(_C, "_cuda_memoryStats")


def device_count() -> int:
    return int(_C._cuda_getDeviceCount())


def has_context(device: int) -> bool:
    return bool(_C._cuda_hasPrimaryContext(device))


def on_out_of_memory(observer: Callable[[int, int, int, int], None]) -> None:
    """It gets the device, the segment's size, the process's limit and what is free."""
    _C._cuda_attach_out_of_memory_observer(observer)
