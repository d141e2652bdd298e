"""Tags the blocks that are model state: weights, gradients and optimizer state."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, Protocol

import torch
from torch import Tensor, nn

from whyoom.core.capture.events import Tag
from whyoom.runtime.process import patches, session
from whyoom.runtime.process.torch_compat.compiler import is_compiling

Role = Literal["weights", "gradients", "optimizer"]


class Tracked(Protocol):
    """A live block, as the device keeps it."""

    number: int  # in the capture
    tag: tuple[Role, str | None] | None


_PLAIN = (Tensor, nn.Parameter)
_locate: Callable[[Tensor], Tracked | None]


def install(locate: Callable[[Tensor], Tracked | None]) -> None:
    global _locate
    _locate = locate

    # Covers layers built on the device, and copies of a model that are never called.
    @patches.around(nn.Parameter, "__new__")
    def create_and_tag(create: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        parameter = create(*args, **kwargs)
        if not is_compiling():
            tag(parameter, "weights", None)
        return parameter


def locate(tensor: Tensor) -> Tracked | None:
    """A sharded tensor stands for this rank's part of it."""
    return _locate(tensor if type(tensor) in _PLAIN else getattr(tensor, "_local_tensor", tensor))


def tag(tensor: Tensor, role: Role, name: str | None) -> None:
    block = locate(tensor)
    if block is None or (block.tag is not None and (name is None or block.tag[0] != role or block.tag[1])):
        return
    block.tag = (role, name)
    session.write(Tag, block.number, role, name)


def tag_parameters(named: Iterable[tuple[str | None, Tensor | None]]) -> None:
    """Tag parameters or buffers, and the gradients that they have now."""
    for name, parameter in named:
        if parameter is not None:
            tag(parameter, "weights", name)
            if parameter.is_leaf and parameter.grad is not None:
                tag(parameter.grad, "gradients", name)


def tag_optimizer(optimizer: torch.optim.Optimizer) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            block = locate(parameter)
            name = block.tag[1] if block and block.tag else None
            if name is None:  # no module holds it
                tag_parameters([(None, parameter)])
            for value in optimizer.state.get(parameter, {}).values():
                for item in value if isinstance(value, list | tuple) else (value,):
                    if isinstance(item, Tensor):
                        tag(item, "optimizer", name)
