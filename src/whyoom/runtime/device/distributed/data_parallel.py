"""Copies between the cards of one process, which `nn.DataParallel` rests on. PyTorch compiles these for CUDA only."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from whyoom.runtime import values
from whyoom.runtime.device.distributed import nccl
from whyoom.runtime.process.patches import ignore, provide
from whyoom.runtime.process.torch_compat.operators import C, cuda

_utils: Any = torch._utils


def install() -> None:
    provide(C, _broadcast=_broadcast, _broadcast_coalesced=_broadcast_coalesced, _scatter=_scatter, _gather=_gather)
    provide(C, _nccl_all_reduce=getattr(C, "_nccl_all_reduce", ignore))  # its presence says that NCCL is built in
    provide(cuda.nccl, reduce=_reduce)


def _connect(indices: Sequence[int]) -> None:
    for index in indices:
        nccl.connect(f"devices {sorted(indices)}", index, len(indices))


def _broadcast(tensor: Tensor, indices: Sequence[int]) -> list[Tensor]:
    _connect(indices)
    return [tensor.to(torch.device("cuda", index), non_blocking=True) for index in indices]


def _broadcast_coalesced(tensors: Sequence[Tensor], indices: Sequence[int], buffer_size: int) -> list[Sequence[Tensor]]:
    """The other cards' copies are views of a few flat buffers."""
    if any(tensor.get_device() != indices[0] for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {indices[0]}")
    copies: list[dict[int, Tensor]] = [{} for _ in indices[1:]]
    for chunk in _utils._take_tensors(tensors, buffer_size):
        for found, flat in zip(copies, _broadcast(_utils._flatten_dense_tensors(chunk), indices)[1:], strict=True):
            parts = _utils._unflatten_dense_tensors(flat, chunk)
            found.update((id(tensor), part.data) for tensor, part in zip(chunk, parts, strict=True))
    return [list(tensors), *([found[id(tensor)] for tensor in tensors] for found in copies)]


def _scatter(tensor: Tensor, indices: Sequence[int], sizes: Any, dim: int, streams: Any) -> list[Tensor]:
    chunks = tensor.chunk(len(indices), dim) if sizes is None else tensor.split_with_sizes(list(sizes), dim)
    parts = []
    for chunk, index, stream in zip(chunks, indices, streams or [None] * len(indices), strict=False):
        with torch.cuda.stream(stream):
            parts.append(chunk.to(torch.device("cuda", index), non_blocking=True))
    return parts


def _gather(tensors: Sequence[Tensor], dim: int, index: int) -> Tensor:
    sizes, shape = [tensor.size(dim) for tensor in tensors], list(tensors[0].shape)
    shape[dim] = sum(sizes)
    result = tensors[0].new_empty(shape, device="cpu" if index < 0 else torch.device("cuda", index))
    start = 0
    for tensor, size in zip(tensors, sizes, strict=True):
        result.narrow(dim, start, size).copy_(tensor, non_blocking=True)
        start += size
    return result


def _reduce(inputs: Sequence[Tensor], output: Tensor | None = None, root: int = 0, *_: Any, **__: Any) -> None:
    """It sums gradients, which nothing branches on, so the sum is left uncomputed."""
    _connect([tensor.get_device() for tensor in inputs])
    values.forget(values.memory_of(inputs[root] if output is None else output))
