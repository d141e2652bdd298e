"""Remedies for Stable-Baselines3 and sb3-contrib."""

import abc
import copyreg
import functools
import pydoc
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import get_obs_shape
from torch import nn

from whyoom.core.errors import WhyoomError
from whyoom.remedies import _guards
from whyoom.remedies._frames import CURRENT, NEXT, Array, Observations, Side
from whyoom.remedies._overriding import override
from whyoom.remedies._slicing import Slicer

Model = TypeVar("Model")


def chunk_features(model: Model, size: int) -> Model:
    """Extract features `size` rows at a time, the cast to float included, in every network of an algorithm or policy.

    Results stay the same. It is not saved with the model, so call it again after `load`.
    """
    policy = getattr(model, "policy", model)
    if not isinstance(policy, BaseModel):
        raise WhyoomError(f"chunk_features() takes an algorithm such as PPO(...), or its policy, not {model!r:.80}.")
    networks = [network for network in policy.modules() if isinstance(network, BaseModel)]
    for network in networks:
        for name, extractor in network.named_children():
            if name.endswith("features_extractor"):
                layers = list(extractor.modules())
                with _guards.flags(layers, "training", [True] * len(layers)):  # as every update sets them
                    _guards.check_batch_norm(extractor)
    for network in networks:
        override(network, "extract_features", functools.partial(_extract, Slicer(size)), of=BaseModel)
    return model


def _extract(slicer: Slicer, _: BaseModel, extract: Callable[..., Any], obs: Any, features_extractor: nn.Module) -> Any:
    return slicer(features_extractor, extract, obs, features_extractor)


class _Optional(abc.ABCMeta):
    """A saved algorithm names its buffer's class. Ours load as None without whyoom, which selects the stock buffer."""


def _by_name(cls: type) -> Any:
    return (pydoc.locate, (f"whyoom.remedies.sb3.{cls.__name__}",)) if cls.__module__ == __name__ else cls.__qualname__


copyreg.pickle(_Optional, _by_name)


class CompactReplayBuffer(buffers.ReplayBuffer, metaclass=_Optional):
    """Gives the samples of the stock buffer, but stores each frame of a stack and each next observation once.

    Pass it as `replay_buffer_class`. It stands in for `ReplayBuffer`, for `DictReplayBuffer` with Dict observations,
    and for `NStepReplayBuffer` when given `n_steps` and `gamma`. Frame stacks are found from the data.
    """

    def __new__(cls, buffer_size: int = 0, observation_space: Any = None, *args: Any, **kwargs: Any) -> Any:
        if cls is CompactReplayBuffer and isinstance(observation_space, spaces.Dict):
            if "n_steps" in kwargs:
                raise WhyoomError("Stable-Baselines3 has no n-step returns for Dict observations. Remove `n_steps`.")
            return super().__new__(_CompactDict)
        return super().__new__(_CompactNStep if cls is CompactReplayBuffer and "n_steps" in kwargs else cls)

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,  # accepted and not needed
        handle_timeout_termination: bool = True,
        **kwargs: Any,
    ) -> None:
        # The stock code adds and samples. It only must not allocate its own arrays of observations.
        nothing: Any = spaces.Box(0, 1, (0,))
        if isinstance(self, buffers.DictReplayBuffer):
            nothing = spaces.Dict()
        elif isinstance(observation_space, spaces.Dict):
            raise WhyoomError(f"For Dict observations, {type(self).__name__} must also inherit from DictReplayBuffer.")
        super().__init__(
            buffer_size, nothing, action_space, device, n_envs, False, handle_timeout_termination, **kwargs
        )
        self.observation_space = observation_space
        vars(self).update(obs_shape=get_obs_shape(observation_space))
        vars(self)["observations"], vars(self)["next_observations"] = self._sides(observation_space)

    def to_torch(self, array: Array, copy: bool = True) -> torch.Tensor:
        """Samples are gathered into new arrays, so they need no second copy."""
        return super().to_torch(array, copy=False)

    def _sides(self, space: Any) -> tuple[Any, Any]:
        if isinstance(space, spaces.Dict):
            pairs = {key: self._sides(part) for key, part in space.spaces.items()}
            return {key: pair[CURRENT] for key, pair in pairs.items()}, {key: pair[NEXT] for key, pair in pairs.items()}
        observations = Observations(self.buffer_size, self.n_envs, tuple(get_obs_shape(space)), space.dtype)  # type: ignore[arg-type]
        return Side(observations, CURRENT), Side(observations, NEXT)


class _CompactDict(CompactReplayBuffer, buffers.DictReplayBuffer):
    pass


class _CompactNStep(CompactReplayBuffer, buffers.NStepReplayBuffer):
    pass
