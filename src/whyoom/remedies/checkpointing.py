"""`whyoom.checkpointed`."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from whyoom.core.errors import WhyoomError
from whyoom.remedies._overriding import override
from whyoom.remedies._state import State
from whyoom.remedies.chunking import unwrapped

Module = TypeVar("Module", bound=nn.Module)

_is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling  # the second before 2.3


def checkpointed(module: Module) -> Module:
    """Make `module` keep only its inputs for backward, and compute its activations again there.

    The second pass sees the buffers, attributes and random generators that the first saw, and leaves no mark on them.
    The module is changed in place and returned. Deep copies stay checkpointed; pickles hold the plain module.
    """
    if not isinstance(module, nn.Module):
        raise WhyoomError(f"checkpointed() takes a torch.nn.Module, not a {type(module).__name__}.")
    inner = unwrapped(module)
    if isinstance(inner, torch.jit.ScriptModule) or type(inner).forward is nn.Module.forward:
        raise WhyoomError(f"Cannot checkpoint {type(inner).__name__}: it has no forward() in Python. Take its parts.")
    override(inner, "forward", _recomputed)
    return module


def checkpoint_every(kind: type[nn.Module]) -> None:
    """The same for all modules of a class, made yet or not."""
    forward = kind.forward

    @functools.wraps(forward)
    def recomputed(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return _recomputed(module, functools.partial(forward, module), *args, **kwargs)

    kind.forward = recomputed


def _recomputed(module: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    if _is_compiling():
        return checkpoint(forward, *args, use_reentrant=False, **kwargs)
    state = State(module, (args, kwargs))
    # The checkpoint learns from its positional arguments which device's random state to restore.
    hint = next((weight.detach().new_empty(0) for weight in module.parameters()), None)
    return checkpoint(
        lambda _, *given: forward(*given, **kwargs),
        hint,
        *args,
        use_reentrant=False,
        context_fn=lambda: (contextlib.nullcontext(), _Again(state)),
    )


class _Again:
    """Around each recomputation, of which `retain_graph=True` makes several."""

    def __init__(self, state: State) -> None:
        self._state, self._stack = state, contextlib.ExitStack()

    def __enter__(self) -> None:
        self._stack.enter_context(self._state.again())

    def __exit__(self, *_: object) -> None:
        self._stack.close()
