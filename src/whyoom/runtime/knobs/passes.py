"""Changes to how a module is called: in slices, recomputed, without autograd, or under autocast."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from whyoom.core.changes import Change
from whyoom.remedies.checkpointing import checkpointed
from whyoom.remedies.chunking import chunked
from whyoom.runtime.knobs.sightings import saw
from whyoom.runtime.observe.activity import activity
from whyoom.runtime.process import patches

EVERY_MODULE = "all"

_called: set[str] = set()
_chunked: weakref.WeakSet[nn.Module] = weakref.WeakSet()


def install(changes: list[Change]) -> None:
    # Inside `__call__`, so that the observer has named the module by now.
    patches.wrap(nn.Module, "_call_impl", lambda call: _changed(call, changes))


def _changed(call: Callable[..., Any], changes: list[Change]) -> Callable[..., Any]:
    def changed(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        applying = [change for change in changes if _applies(change)]
        if not applying:
            return call(self, *args, **kwargs)
        lowered = False
        with ExitStack() as stack:
            for change in applying:
                saw(change.knob, change.value, changed=True)
                if change.kind == "no_grad":
                    stack.enter_context(torch.no_grad())
                elif change.kind == "autocast" and not torch.is_autocast_enabled("cuda"):
                    stack.enter_context(torch.autocast("cuda", getattr(torch, change.value or "bfloat16")))
                    lowered = True
                elif change.kind == "chunk" and change.value is not None and self not in _chunked:
                    size, _, dim = change.value.partition(",")
                    _chunked.add(chunked(self, int(size), int(dim or 0)))
                elif change.kind == "checkpoint" and self not in _chunked:
                    _chunked.add(checkpointed(self))
            result = call(self, *args, **kwargs)
        return tree_map_only(torch.Tensor, _widened, result) if lowered else result

    return changed


def _applies(change: Change) -> bool:
    path = activity.module.path if activity.module else ""
    if change.target == path:
        _called.add(path)
        return True
    if change.target == path.rpartition(".")[0] and change.target not in _called:  # a list of modules is never called
        return True
    if change.kind == "no_grad":
        return change.target == (activity.phase or (None if activity.training else "evaluation"))
    return change.kind == "autocast" and change.target == EVERY_MODULE


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    """The code around the model was written for float32."""
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor
