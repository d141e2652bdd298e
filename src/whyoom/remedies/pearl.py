"""Remedies for Pearl. They go by the names of its methods, so they also suit networks and buffers of your own."""

import collections
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from whyoom.core.errors import WhyoomError
from whyoom.remedies._guards import check_batch_norm, refusal
from whyoom.remedies._overriding import override
from whyoom.remedies._slicing import Slicer

Agent = TypeVar("Agent")

_TABLES_REMEMBERED = 8
_MAKE_TABLE = "create_action_tensor_and_mask"


def chunk_critics(agent: Agent, size: int) -> Agent:
    """Score `size` actions at a time in every Q network, targets included, of an agent, policy learner or critic."""
    root = getattr(agent, "policy_learner", agent)
    critics = _critics(root) if isinstance(root, nn.Module) else []
    if not critics:
        raise WhyoomError(
            f"This {type(agent).__name__} has no network with get_q_values(). Use whyoom.chunked instead."
        )
    for critic in critics:
        check_batch_norm(critic)
        if any(base.__name__ == "DuelingQValueNetwork" for base in type(critic).__mro__):
            raise refusal(
                critic, "it averages over all actions. Use whyoom.chunked on its `advantage_arch`, with dim=1."
            )
    for critic in critics:
        state, actions, *others = inspect.signature(critic.get_q_values).parameters
        slicer = Slicer(size, 1, frozenset([state, *others]))
        override(critic, "get_q_values", functools.partial(_score, slicer, actions))
    return agent


def share_action_tables(agent: Agent) -> Agent:
    """Keep one copy of an unchanged table of available actions, not two with every transition. Takes a buffer too."""
    buffer = getattr(agent, "replay_buffer", agent)
    if not hasattr(buffer, _MAKE_TABLE):
        raise WhyoomError(
            f"A {type(buffer).__name__} stores no action tables. Pass an agent or its tensor-based buffer."
        )
    override(buffer, _MAKE_TABLE, functools.partial(_shared, collections.deque(maxlen=_TABLES_REMEMBERED)))
    return agent


def _critics(root: nn.Module) -> list[Any]:
    """A twin critic only calls its two networks."""
    scorers = [module for module in root.modules() if hasattr(module, "get_q_values")]
    return [each for each in scorers if sum(hasattr(part, "get_q_values") for part in each.modules()) == 1]


def _score(
    slicer: Slicer, name: str, critic: nn.Module, score: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    actions = args[1] if len(args) > 1 else kwargs[name]
    if actions.dim() < 3:  # one action for each state
        return score(*args, **kwargs)
    return slicer(critic, score, *args, **kwargs)


def _shared(recent: collections.deque[Any], _: object, make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    made = make(*args, **kwargs)
    if made[0] is None:
        return made
    for known in recent:
        if all(map(_equal, known, made)):
            return known
    recent.appendleft(made)
    return made


def _equal(this: Tensor, that: Tensor) -> bool:
    return this.device == that.device and torch.equal(this, that)
