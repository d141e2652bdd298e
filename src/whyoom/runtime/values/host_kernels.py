"""Values for the operators that have no CPU kernel, or one with other results than CUDA's.

Each gets every positional argument. Results that it leaves off are those that only the backward kernel takes.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from whyoom.runtime.process.torch_compat.operators import aten, find
from whyoom.runtime.values import attention, recurrent
from whyoom.runtime.values.gradients import differentiate

_MAX = 2  # a mode of embedding_bag


def _batch_norm_gradients(source: Tensor, gradient: Tensor, *args: Any) -> Any:
    return aten.native_batch_norm_backward(gradient, source, *args[:5], True, args[5], [True] * 3)


def _batch_norm(source: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *rest: Any) -> Any:
    found = torch.native_batch_norm(source, weight, bias, mean, variance, training, *rest)
    return found if training else (found[0], mean.clone(), (variance + rest[1]).rsqrt())


def _rms_gradients(gradient: Tensor, source: Tensor, shape: Sequence[int], scale: Tensor, weight: Any, _: Any) -> Any:
    dims = list(range(-len(shape), 0))
    eps = scale**-2 - source.square().mean(dims, keepdim=True)

    def forward(source: Tensor, weight: Tensor | None) -> list[Tensor]:
        return [source * (source.square().mean(dims, keepdim=True) + eps).rsqrt() * (1 if weight is None else weight)]

    return differentiate(forward, [source, weight], [gradient])


def _on_contiguous(op: Any) -> Any:
    return lambda *args: op(*(each.contiguous() if isinstance(each, Tensor) else each for each in args))


def _softmax(name: str, source: Tensor, dim: int, widens: bool) -> Any:
    return find(name)(source.float() if widens else source, dim, False)


def _softmax_gradient(name: str, gradient: Tensor, output: Tensor, dim: int, dtype: torch.dtype) -> Any:
    return find(name)(gradient, output, dim, output.dtype).to(dtype)


def _bag_values(table: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """The CPU skips the bookkeeping that its own backward can do without."""
    output, _, sizes, chosen = aten._embedding_bag(table, indices, offsets, *rest)
    bags = torch.bucketize(torch.arange(len(indices), device="cpu"), offsets, right=True) - 1
    return output, bags, sizes, chosen if rest[1] == _MAX else chosen[:0]


KERNELS: dict[str, Callable[..., Any]] = {
    **attention.KERNELS,
    **recurrent.KERNELS,
    "cudnn_batch_norm": torch.native_batch_norm,
    "cudnn_batch_norm_backward": _batch_norm_gradients,
    "native_batch_norm": _batch_norm,
    "_native_batch_norm_legit": _batch_norm,
    "batch_norm_stats": lambda source, eps: _batch_norm(source, None, None, None, None, True, 0.0, eps)[1:],
    "_fused_rms_norm_backward": _rms_gradients,
    "native_group_norm": _on_contiguous(aten.native_group_norm),
    "native_group_norm_backward": _on_contiguous(aten.native_group_norm_backward),
    **{name: functools.partial(_softmax, name) for name in ("_softmax", "_log_softmax")},
    **{
        name: functools.partial(_softmax_gradient, name)
        for name in ("_softmax_backward_data", "_log_softmax_backward_data")
    },
    "log_sigmoid_forward": lambda source: (torch.nn.functional.logsigmoid(source),),
    "log_sigmoid_backward": lambda gradient, source, _: gradient * torch.sigmoid(-source),
    "_embedding_bag": _bag_values,
    "_embedding_bag_forward_only": _bag_values,
}
