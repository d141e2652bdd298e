"""Values for the backward kernels that only CUDA has."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from whyoom.runtime.process.torch_compat import operators as ops


def differentiate(
    forward: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor | None], gradients: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """Run `forward` again on the host and take its gradients."""
    with ops.autograd_let_in():
        leaves = [None if tensor is None else tensor.detach().requires_grad_() for tensor in inputs]
        outputs = zip(forward(*leaves), gradients, strict=False)
        total = torch.stack([(output * gradient).sum() for output, gradient in outputs if gradient is not None]).sum()
        found = iter(torch.autograd.grad(total, [leaf for leaf in leaves if leaf is not None], materialize_grads=True))
    return [None if leaf is None else next(found) for leaf in leaves]
