"""What the fused attention kernels compute, in host operators."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from whyoom.runtime.process.torch_compat.operators import aten
from whyoom.runtime.values.gradients import differentiate


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, scale: float | None
) -> Tensor:
    """Without dropout, so that backward needs no record of it."""
    if causal and mask is not None:
        mask, causal = mask + torch.full(mask.shape[-2:], -torch.inf, device="cpu").triu(1), False
    key, value = (each.repeat_interleave(query.shape[1] // each.shape[1], 1) for each in (key, value))
    output: Tensor = aten._scaled_dot_product_attention_math(query, key, value, mask, 0.0, causal, scale=scale)[0]
    return output


def _forward(mask_at: int | None, causal_at: int) -> Callable[..., Any]:
    def compute(*args: Any, scale: float | None = None) -> Any:
        return (_attend(args[0], args[1], args[2], None if mask_at is None else args[mask_at], args[causal_at], scale),)

    return compute


def _backward(mask_at: int | None, causal_at: int) -> Callable[..., Any]:
    def compute(gradient: Tensor, *args: Any, scale: float | None = None) -> Any:
        inputs = [*args[:3], None if mask_at is None else args[mask_at]]
        return differentiate(lambda q, k, v, mask: [_attend(q, k, v, mask, args[causal_at], scale)], inputs, [gradient])

    return compute


KERNELS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention": _forward(None, 4),
    "_scaled_dot_product_flash_attention_backward": _backward(None, 10),
    "_scaled_dot_product_efficient_attention": _forward(3, 6),
    "_scaled_dot_product_efficient_attention_backward": _backward(3, 10),
    "_scaled_dot_product_cudnn_attention": _forward(3, 6),
    "_scaled_dot_product_cudnn_attention_backward": _backward(7, 13),
}
