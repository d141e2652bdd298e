"""Carries the values of device tensors between ranks, through the group's gloo backend.

Ranks branch on counts, flags and pickled objects, so those travel. Large floats and uncomputed tensors do not, and
arrive uncomputed.
"""

import ctypes
import pickle
from typing import Any, NamedTuple

import torch
from torch import Tensor

from whyoom.core.units import MIB
from whyoom.runtime import values
from whyoom.runtime.values import GUESSED, UNCOMPUTED

_LARGEST_FLOATS, _LARGEST_INTEGERS = MIB, 64 * MIB


class Parcel(NamedTuple):
    state: int
    host: Tensor | None  # flat; None when uncomputed


NOTHING = Parcel(UNCOMPUTED, None)


def travels(tensor: Tensor) -> bool:
    """The same on every rank that has a tensor like this."""
    inexact = tensor.is_floating_point() or tensor.is_complex()
    largest = _LARGEST_FLOATS if inexact and not tensor.is_cpu else _LARGEST_INTEGERS
    return tensor.layout == torch.strided and tensor.nbytes <= largest


def pack(tensor: Tensor) -> Parcel:
    if not travels(tensor) or (state := values.state_of(tensor)) == UNCOMPUTED:
        return NOTHING
    return Parcel(state, values.on_host(tensor).detach().clone(memory_format=torch.contiguous_format).view(-1))


def unpack(parcel: Parcel, target: Tensor) -> None:
    if target.layout != torch.strided or not target.numel():
        return
    fits = parcel.host is not None and parcel.host.nbytes == target.nbytes  # ranks that were not run may differ
    if target.is_cpu:
        if parcel.host is not None and fits:
            target.detach().copy_(parcel.host.view(target.dtype).view(target.shape))
        return
    memory = values.memory_of(target)
    if parcel.host is None or not fits or (memory.host is None and not values.has_room(memory.size, target.dtype)):
        values.forget(memory)
        return
    state = parcel.state if values.covers(target, memory) else max(parcel.state, min(memory.state, GUESSED))
    values.writable(target, memory).copy_(parcel.host.view(target.dtype).view(target.shape))
    memory.state = state


def exchange(backend: Any, parcels: list[Parcel]) -> list[list[Parcel]]:
    """Every rank's parcels, by rank. It waits for all of them, which keeps the ranks in step as on real cards."""
    plain = [(state, None if host is None else (host.dtype, to_bytes(host))) for state, host in parcels]
    message = pickle.dumps(plain)
    sizes = [int(size) for size in _gather(backend, torch.tensor([len(message)], device="cpu"))]
    messages = _gather(backend, from_bytes(message.ljust(max(sizes))))
    return [
        [Parcel(state, content and from_bytes(content[1]).view(content[0])) for state, content in pickle.loads(data)]
        for data in map(to_bytes, messages)
    ]


def to_bytes(flat: Tensor) -> bytes:
    return ctypes.string_at(flat.data_ptr(), flat.nbytes)


def from_bytes(data: bytes) -> Tensor:
    if not data:
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _gather(backend: Any, mine: Tensor) -> list[Tensor]:
    gathered = [torch.empty_like(mine) for _ in range(backend.size())]
    backend.allgather([gathered], [mine]).wait()
    return gathered
