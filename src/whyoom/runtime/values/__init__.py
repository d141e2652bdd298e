"""The numbers in simulated tensors.

Loops read results back and branch on them, so what is cheap is computed on the host. The rest is uncomputed, and
reads as `stand_ins` that obey their operator, as far as `outcomes` knows it. Small operators go on computing from
stand-ins, which keeps probabilities summing to one and masked actions unchosen.
"""

import contextlib
import ctypes
import mmap
import os
import threading
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from whyoom.core.units import MIB
from whyoom.runtime.values import stand_ins

REAL = 0  # what a GPU would compute, up to rounding and random numbers
GUESSED = 1  # computed from stand-ins
UNDECIDED = 2  # a mask from comparing guessed floats: when it decides a shape, it is taken as all true
UNCOMPUTED = 3

FLOAT_BUDGET = 256 * MIB
TOTAL_BUDGET = 512 * MIB  # the rest is for integers and masks, since shapes depend on them
_LARGEST_KEPT = 128 * MIB
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Memory(Protocol):
    """One block on the device, as the books keep it."""

    number: int  # in the capture
    seed: int  # of its stand-ins, or 0 until they are read
    size: int
    state: int
    host: Tensor | None  # the values, if they are kept
    fill: Any  # without those: a constant and its type, or for what is uncomputed, what `stand_ins` goes by


def _no_device(tensor: Tensor) -> Memory:
    raise RuntimeError("No device is simulated.")


memory_of: Callable[[Tensor], Memory] = _no_device
lock = threading.RLock()  # guards the values, and the device's books
host_bytes = 0  # of values kept for live blocks


def install(find: Callable[[Tensor], Memory]) -> None:
    """`find` gives the block under a device tensor."""
    global memory_of
    memory_of = find
    _keep_heap_compact()


def count_kept(size: int) -> None:
    global host_bytes
    host_bytes += size


def keep_values(memory: Memory, host: Tensor | None) -> None:
    count_kept(memory.size * ((host is not None) - (memory.host is not None)))
    memory.host = host


def is_dense(tensor: Tensor) -> bool:
    """Whether its elements fill a stretch of memory, in any order of dimensions."""
    expected = 1
    for stride, size in sorted((stride, size) for size, stride in zip(tensor.shape, tensor.stride(), strict=True)):
        if size != 1 and stride != expected:
            return not tensor.numel()
        expected *= size
    return True


def _keep_heap_compact() -> None:
    """Small values that last would pin the large host temporaries around them, if glibc put those on its heap."""
    with contextlib.suppress(AttributeError, OSError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, MIB)
        mallopt(_M_TRIM_THRESHOLD, 32 * MIB)  # glibc no longer adapts this one, and would shrink the heap at each step


def state_of(tensor: Tensor) -> int:
    return memory_of(tensor).state if tensor.get_device() >= 0 else host_state(tensor)


def host_state(tensor: Tensor) -> int:
    """A host tensor is uncomputed when whyoom skipped filling it."""
    return UNCOMPUTED if getattr(tensor.untyped_storage(), "whyoom_uncomputed", False) else REAL


def mark_host_uncomputed(tensor: Tensor) -> None:
    tensor.untyped_storage().whyoom_uncomputed = True  # type: ignore[attr-defined]


def covers(tensor: Tensor, memory: Memory) -> bool:
    """Whether writing to all of `tensor` replaces all of its storage."""
    return tensor.numel() * tensor.element_size() == memory.size and 0 not in tensor.stride()


def has_room(size: int, dtype: torch.dtype) -> bool:
    budget = FLOAT_BUDGET if dtype.is_floating_point else TOTAL_BUDGET
    # Scalars and the like steer the script, and a million of them cost little.
    return size <= 256 or (size <= _LARGEST_KEPT and host_bytes + size <= budget)


def forget(memory: Memory, typical: Any = None) -> None:
    """Mark as uncomputed. `typical` describes what it then reads as."""
    if memory.host is not None:
        keep_values(memory, None)
    memory.state, memory.fill = UNCOMPUTED, typical


def set_constant(memory: Memory, value: Any, dtype: torch.dtype, state: int = REAL) -> None:
    """Fill a whole storage, at no cost until it is used."""
    keep_values(memory, None)
    memory.state, memory.fill = state, (value, dtype)


def store(tensor: Tensor, memory: Memory, result: Tensor, state: int) -> None:
    """Make `result`, which nothing else may hold, the values of a new tensor."""
    if result.shape != tensor.shape:  # some outputs, such as saved statistics, differ between devices
        forget(memory)
        return
    if result.dtype is tensor.dtype and result.stride() == tensor.stride() and _is_whole(result, memory):
        keep_values(memory, result)
    else:
        memory.state = REAL
        writable(tensor, memory).copy_(result)
    memory.state = state


def readable(tensor: Tensor, memory: Memory) -> Tensor:
    """A host tensor with the values, or stand-ins for them. It must not be written to."""
    if memory.host is not None:
        return _window(memory.host, tensor)
    if memory.state == UNCOMPUTED:
        return _stand_in(tensor, memory)
    value, dtype = memory.fill or (0, tensor.dtype)
    if (dtype is tensor.dtype or not value) and (memory.size > MIB or not has_room(memory.size, dtype)):
        return torch.full((), value, dtype=tensor.dtype, device="cpu").expand(tensor.shape)
    return writable(tensor, memory)


def writable(tensor: Tensor, memory: Memory) -> Tensor:
    """A host tensor over the values themselves."""
    if memory.host is None:
        keep_values(memory, _materialize(memory, tensor.dtype))
        memory.fill = None
    assert memory.host is not None
    return _window(memory.host, tensor)


def on_host(tensor: Tensor) -> Tensor:
    """The values of a tensor on either side, for reading."""
    return readable(tensor, memory_of(tensor)) if tensor.get_device() >= 0 else tensor


def _is_whole(result: Tensor, memory: Memory) -> bool:
    return not result.storage_offset() and result.untyped_storage().nbytes() == memory.size and not result.is_conj()


def _window(host: Tensor, tensor: Tensor) -> Tensor:
    if host.dtype is tensor.dtype:
        window = host.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    else:
        window = torch.tensor((), dtype=tensor.dtype, device="cpu")
        window.set_(host.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    return window.conj() if tensor.is_conj() else window._neg_view() if tensor.is_neg() else window


def _materialize(memory: Memory, dtype: torch.dtype) -> Tensor:
    if memory.state == UNCOMPUTED:
        count = -(-memory.size // dtype.itemsize)
        whole = torch.empty(count, dtype=dtype, device="cpu")
        return whole.copy_(_stand_in(whole, memory))
    value, dtype = memory.fill or (0, dtype)
    count = -(-memory.size // dtype.itemsize)
    if not value and memory.size >= MIB:  # pages that cost nothing until they are written
        return torch.frombuffer(mmap.mmap(-1, count * dtype.itemsize, flags=mmap.MAP_PRIVATE), dtype=dtype)
    return torch.full((count,), value, dtype=dtype, device="cpu")


def _stand_in(tensor: Tensor, memory: Memory) -> Tensor:
    """The same element always reads the same, so `x == x` holds."""
    memory.seed = memory.seed or stand_ins.new_seed()
    return stand_ins.read(memory.fill, memory.seed, tensor)


os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
