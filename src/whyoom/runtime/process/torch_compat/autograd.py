"""The insides of autograd."""

from collections.abc import Callable
from typing import Any

import torch

from whyoom.runtime.process import patches
from whyoom.runtime.process.torch_compat.operators import C

next_node_number: Callable[[], int] = C._autograd._get_sequence_nr
running_node: Callable[[], Any] = C._current_autograd_node


def wrap_backward(make: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Every backward pass then goes through `make(run)`."""
    autograd: Any = torch.autograd
    if hasattr(autograd, "_engine_run_backward"):
        patches.wrap(autograd, "_engine_run_backward", make)
        patches.replace(autograd.graph, "_engine_run_backward", autograd._engine_run_backward)
    else:  # before torch 2.3
        patches.wrap(autograd, "backward", make)
        patches.wrap(autograd, "grad", make)
