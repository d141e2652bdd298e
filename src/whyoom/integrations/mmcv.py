"""OpenMMLab's compiled operators, which mmdet and mmdet3d use.

What its sparse convolutions' index kernels compute. They exist only for CUDA, and size every layer that follows.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from whyoom.core import libraries

Sizes = Sequence[int]


def _index_pairs(
    cells: Tensor, _batch: int, out_shape: Sizes, _shape: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes,
    dilation: Sizes, _out_padding: Sizes, keeps_cells: int, is_transposed: int,
) -> list[Tensor | None]:  # fmt: skip
    """The output's cells, the pairs (which nothing on the host reads), and how many pairs each offset has."""
    if keeps_cells:
        stride, padding = [1] * len(kernel), [size // 2 for size in kernel]
    limit, step, pad, gap = (torch.tensor(each, device="cpu") for each in (out_shape, stride, padding, dilation))
    spans = torch.tensor([torch.Size(out_shape[at:]).numel() for at in range(len(kernel) + 1)], device="cpu")
    first, places = cells[:, 0].long() * spans[0], cells[:, 1:].long()
    occupied = (first + (places * spans[1:]).sum(1)).sort().values
    reached = []
    for offset in itertools.product(*map(range, kernel)):
        shift = torch.tensor(offset, device="cpu") * gap - pad
        moved = places * step + shift if is_transposed else places - shift
        target = moved if is_transposed else moved // step
        is_valid = ((target >= 0) & (target < limit) & (bool(is_transposed) | (moved % step == 0))).all(1)
        keys = (first + (target * spans[1:]).sum(1))[is_valid]
        if keeps_cells:
            keys = keys[occupied[torch.searchsorted(occupied, keys).clamp_max(len(occupied) - 1)] == keys]
        reached.append(keys)
    counts = torch.tensor([len(keys) for keys in reached], dtype=cells.dtype, device="cpu")
    if keeps_cells:
        return [cells, None, counts]
    keys = torch.unique(torch.cat(reached))[:, None]
    return [torch.cat([keys // spans[0], keys // spans[1:] % limit], 1).to(cells.dtype), None, counts]


@libraries.register("kernels")
def host_kernel(name: str) -> Callable[..., Any] | None:
    return _index_pairs if name in (f"get_indice_pairs_{rank}d_forward" for rank in (2, 3, 4)) else None
