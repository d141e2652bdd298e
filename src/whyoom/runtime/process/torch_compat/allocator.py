"""The inside of PyTorch's CUDA allocator, for the simulated card."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from whyoom.runtime.process.torch_compat.operators import C, cuda

_REPORT = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
_CURRENT_STREAM = "_ZN3c104cuda20getCurrentCUDAStreamEa"
_ALLOCATOR = "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
_TYPE_WORDS, _MOST_METHODS = 2, 160  # of a table of virtual functions: before its start, and after
_ALLOCATE = 2  # its place there, after the two destructors, in every version

# Of a tensor's storage, without making a Python object of that, which would stop autograd from reusing it.
address_of: Callable[[Tensor], int] = getattr(C, "_data_address", None) or (
    lambda tensor: tensor.data_ptr() and tensor.data_ptr() - int(tensor.storage_offset()) * tensor.element_size()
)


def path_of(library: str) -> str:
    return os.path.realpath(os.path.join(os.path.dirname(torch.__file__), "lib", f"lib{library}.so"))


def intercept(allocate: Any, functions: Any) -> None:
    """Send each request through `allocate`. `functions` receives what that and the driver's library have to call."""
    core, caching = (ctypes.CDLL(path_of(name)) for name in ("c10", "c10_cuda"))
    table_of_allocator = ctypes.c_void_p.from_address(ctypes.c_size_t.in_dll(caching, _ALLOCATOR).value)
    assert table_of_allocator.value is not None
    words = ctypes.c_size_t * (_TYPE_WORDS + _MOST_METHODS)
    table = words.from_buffer_copy(words.from_address(table_of_allocator.value - 8 * _TYPE_WORDS))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))  # tensors are made and freed until the process ends
    functions[:] = table[_TYPE_WORDS + _ALLOCATE], _address(caching[_CURRENT_STREAM]), _address(core[_REPORT])
    table[_TYPE_WORDS + _ALLOCATE] = _address(allocate)
    table_of_allocator.value = ctypes.addressof(table) + 8 * _TYPE_WORDS


def segments() -> list[tuple[int, int, tuple[int, ...]]]:
    """The start, size and private pool of each. The ordinary pool is (0, 0)."""
    found = cuda.memory_snapshot()
    return [(each["address"], each["total_size"], tuple(each.get("segment_pool_id", (0, 0)))) for each in found]


def built_for() -> list[int]:
    """The architectures that this build has code for: 86 for sm_86."""
    return sorted({int("".join(filter(str.isdigit, name))) for name in C._cuda_getArchFlags().split()})


@functools.cache
def cudnn() -> ctypes.CDLL:
    """The copy that torch uses, among the symbols of its own library."""
    return ctypes.CDLL(path_of("torch_cuda"))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
