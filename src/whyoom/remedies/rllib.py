"""Remedies for RLlib's new API stack.

Learners may live in other processes, so the remedies travel in the configuration, as a subclass of its learner class.
Those classes are local, which makes Ray pickle them whole: a checkpoint then loads where whyoom is not installed.
"""

# mypy: disable-error-code="import-not-found"
from __future__ import annotations  # Ray leaves behind the names that only annotations use

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.connectors.learner import GeneralAdvantageEstimation
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.base import ActorCriticEncoder, Encoder, StatefulActorCriticEncoder
from torch import nn

from whyoom.core.errors import WhyoomError
from whyoom.remedies._guards import check_batch_norm
from whyoom.remedies._overriding import override
from whyoom.remedies._slicing import Slicer

Target = TypeVar("Target")


def chunk_encoders(target: Target, size: int) -> Target:
    """Run every learner's encoders `size` rows (for recurrent ones, sequences) at a time. Results stay the same.

    `target` is an `AlgorithmConfig`, or an `RLModule` that is already built.
    """
    Slicer(size)  # a wrong size is refused here, not later in an actor
    if isinstance(target, nn.Module):
        _chunk_modules([target], size)
        return target
    base = _learner_class(target)

    def chunk(learner: Any) -> None:
        try:
            # Checkpoints keep this code, and so must find the function by name, or do without.
            from whyoom.remedies.rllib import _chunk_modules as chunk_modules
        except ImportError:
            warnings.warn("whyoom is not installed here, so the encoders are not chunked.", stacklevel=1)
        else:
            chunk_modules([module for module in learner.module.values() if isinstance(module, nn.Module)], size)

    class Learner(base):  # type: ignore[misc,valid-type]
        def build(self) -> None:
            super().build()
            chunk(self)

        def add_module(self, **kwargs: Any) -> Any:
            spec = super().add_module(**kwargs)
            chunk(self)
            return spec

    return _with_learner(target, Learner)


def advantages_without_autograd(config: Target) -> Target:
    """Compute advantages without the graph that PPO builds over the whole train batch and never uses."""

    def without_autograd(connector: Any) -> type:
        class Connector(type(connector)):  # type: ignore[misc]
            def __call__(self, **kwargs: Any) -> Any:
                with torch.no_grad():
                    return super().__call__(**kwargs)

        Connector.__name__ = type(connector).__name__  # checkpoints and pipelines find a connector by this
        return Connector

    class Learner(_learner_class(config)):  # type: ignore[misc]
        def build(self) -> None:
            super().build()
            for connector in getattr(self._learner_connector, "connectors", ()):
                if isinstance(connector, GeneralAdvantageEstimation):
                    connector.__class__ = without_autograd(connector)

    return _with_learner(config, Learner)


def _learner_class(config: Any) -> Any:
    if not isinstance(config, AlgorithmConfig) or not config.enable_rl_module_and_learner:
        raise WhyoomError("Pass a configuration of RLlib's new API stack, such as PPOConfig(), before build_algo().")
    return config.learner_class


def _with_learner(config: Target, learner: type) -> Target:
    learner.__name__ = learner.__bases__[0].__name__
    config.learners(learner_class=learner)  # type: ignore[attr-defined]
    return config


def _chunk_modules(modules: list[nn.Module], size: int) -> None:
    encoders = [encoder for module in modules for encoder in _encoders(module)]
    if not encoders:
        raise WhyoomError("The RLModule has none of RLlib's encoders. Call whyoom.chunked on its network, in setup().")
    for encoder in encoders:
        check_batch_norm(encoder)
        override(encoder, "forward", functools.partial(_encode, Slicer(size)))


def _encoders(module: nn.Module) -> Iterator[nn.Module]:
    """The actor's and the critic's, each by itself, since the advantage pass calls only the critic's."""
    if isinstance(module, Encoder) and not isinstance(module, ActorCriticEncoder | StatefulActorCriticEncoder):
        yield module
    else:
        for child in module.children():
            yield from _encoders(child)


def _encode(slicer: Slicer, encoder: nn.Module, forward: Callable[..., Any], inputs: Any, **kwargs: Any) -> Any:
    if isinstance(inputs, dict) and Columns.OBS in inputs:
        # A plain dict, without the long list of infos, and with the observations first to give the length.
        inputs = {key: inputs[key] for key in (Columns.OBS, *inputs.keys()) if key != Columns.INFOS}
    return slicer(encoder, forward, inputs, **kwargs)
