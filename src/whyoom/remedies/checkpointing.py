"""`whyoom.checkpointed`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from whyoom.core.errors import WhyoomError
from whyoom.remedies import _guards
from whyoom.remedies._overriding import override
from whyoom.remedies.chunking import unwrapped

Module = TypeVar("Module", bound=nn.Module)

_is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling  # the second before 2.3


def checkpointed(module: Module) -> Module:
    """Make `module` keep only its inputs for backward, and compute its activations again there.

    Gradients and dropout's masks stay the same, and batch norm updates its running statistics once. The module is
    changed in place and returned. Deep copies stay checkpointed; pickles hold the plain module.
    """
    if not isinstance(module, nn.Module):
        raise WhyoomError(f"checkpointed() takes a torch.nn.Module, not a {type(module).__name__}.")
    inner = unwrapped(module)
    if isinstance(inner, torch.jit.ScriptModule) or type(inner).forward is nn.Module.forward:
        raise WhyoomError(f"Cannot checkpoint {type(inner).__name__}: it has no forward() in Python. Take its parts.")
    override(inner, "forward", _recomputed)
    return module


def _recomputed(module: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    if _is_compiling():
        return checkpoint(forward, *args, use_reentrant=False, **kwargs)
    modes = [layer.training for layer in module.modules()]
    # The checkpoint learns from its positional arguments which device's random state to restore.
    hint = next((weight.detach().new_empty(0) for weight in module.parameters()), None)
    return checkpoint(
        lambda _, *given: forward(*given, **kwargs),
        hint,
        *args,
        use_reentrant=False,
        context_fn=lambda: (contextlib.nullcontext(), _Again(module, modes)),
    )


class _Again:
    """Around each recomputation, of which `retain_graph=True` makes several."""

    def __init__(self, module: nn.Module, modes: list[bool]) -> None:
        self._module, self._modes = module, modes
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> None:
        layers = list(self._module.modules())
        self._stack.enter_context(_guards.flags(layers, "training", self._modes))
        for layer in layers:
            if isinstance(layer, nn.modules.batchnorm._NormBase):
                self._stack.enter_context(_spare_statistics(layer))

    def __exit__(self, *_: object) -> None:
        self._stack.close()


@contextlib.contextmanager
def _spare_statistics(layer: nn.Module) -> Iterator[None]:
    own = dict(layer._buffers)
    layer._buffers.update({name: buffer.clone() for name, buffer in own.items() if buffer is not None})
    try:
        yield
    finally:
        layer._buffers.update(own)
