"""`whyoom.chunked`."""

from collections.abc import Iterable
from typing import TypeVar

import torch
from torch import nn

from whyoom.core.errors import WhyoomError
from whyoom.remedies._guards import check_batch_norm, refusal
from whyoom.remedies._overriding import override
from whyoom.remedies._slicing import Slicer

Module = TypeVar("Module", bound=nn.Module)


def chunked(module: Module, size: int, dim: int = 0, *, shared: str | int | Iterable[str | int] = ()) -> Module:
    """Make `module` work through its input in slices, and recompute each slice in backward.

    Outputs and gradients stay the same up to rounding, while activations are held for one slice at a time. The module
    is changed in place and returned. Deep copies stay chunked; pickles hold the plain module.

    :param size: The most rows in one slice. Shorter inputs are evaluated as before.
    :param dim: The dimension to slice, in the inputs and the outputs. Its length is read from the first tensor (for
        `dim` other than 0, the first of those with the most dimensions). Tensors of that length are sliced, and
        everything else is passed whole to each slice.
    :param shared: Arguments to pass whole whatever their length: by name, by position, or by their key in a dict.
    :raises WhyoomError: Now or at a call, if slices would change the result, as with batch norm in training mode.
    """
    if not isinstance(module, nn.Module):
        raise WhyoomError(f"chunked() takes a torch.nn.Module, not a {type(module).__name__}.")
    slicer = Slicer(size, dim, frozenset([shared] if isinstance(shared, str | int) else shared))
    inner = unwrapped(module)
    if isinstance(inner, torch.jit.ScriptModule):
        raise refusal(inner, "TorchScript does not call Python methods. Chunk the module without scripting it.")
    if type(inner).forward is nn.Module.forward:
        raise refusal(inner, "it has no forward(). Chunk each of the modules in it.")
    check_batch_norm(inner)
    override(inner, "forward", slicer)
    return module


def unwrapped(module: nn.Module) -> nn.Module:
    """The parallel wrappers must see one forward pass for each backward pass."""
    if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return unwrapped(module.module)
    compiled = module._modules.get("_orig_mod")
    return module if compiled is None else unwrapped(compiled)
