"""The values of a storage that several processes share. They lie in a mapped file, so each sees the others' writes."""

import ctypes
import functools
from typing import Any

import torch
from torch import Tensor

from whyoom.core.units import MIB
from whyoom.runtime import values
from whyoom.runtime.values import GUESSED, UNCOMPUTED, Memory

_LARGEST = 32 * MIB  # a larger one is uncomputed on every side


def publish(memory: Memory, path: str) -> None:
    """Move a storage's values to a new file."""
    if memory.size > _LARGEST:
        values.forget(memory)
        return
    host, state, fill = memory.host, memory.state, memory.fill
    join(memory, path)
    if state != UNCOMPUTED and host is None:
        memory.fill = fill
    elif host is not None:
        memory.host = host
    memory.state = state


def join(memory: Memory, path: str) -> None:
    if memory.size > _LARGEST:
        values.forget(memory)
        return
    values.keep_values(memory, None)
    # The values, padded for any type of element, then their state.
    memory.host = torch.from_file(path, True, (memory.size + 31) & ~15, dtype=torch.uint8, device="cpu")
    memory.__class__ = _shared_form(type(memory))


@functools.cache
def _shared_form(kind: Any) -> Any:
    """`_mapping` reads the slot in which the books' class keeps `host`."""
    return type(kind.__name__, (_Shared, kind), {"__slots__": (), "_mapping": kind.host})


class _Shared:
    """Where others replace a storage's values, this copies them into the mapping."""

    __slots__ = ()
    _mapping: Tensor
    size: int

    @property
    def _state(self) -> ctypes.c_uint8:
        return ctypes.c_uint8.from_address(self._mapping.data_ptr() + self._mapping.numel() - 1)

    @property
    def state(self) -> int:
        return self._state.value

    @state.setter
    def state(self, state: int) -> None:
        self._state.value = state

    @property
    def host(self) -> Tensor | None:
        return None if self.state == UNCOMPUTED else self._mapping

    @host.setter
    def host(self, host: Tensor | None) -> None:
        values.count_kept(self.size * ((self.host is not None) - (host is not None)))  # a mapping costs no budget
        if host is not None:
            size = min(self.size, host.untyped_storage().nbytes(), self._mapping.numel() - 1)
            ctypes.memmove(self._mapping.data_ptr(), host.untyped_storage().data_ptr(), size)
            self.state = min(self.state, GUESSED)

    @property
    def fill(self) -> Any:
        return None

    @fill.setter
    def fill(self, fill: Any) -> None:
        if isinstance(fill, tuple):
            value, dtype = fill
            self._mapping[:-16].view(dtype).fill_(value)
