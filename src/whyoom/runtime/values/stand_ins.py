"""What an uncomputed block reads as. Each element follows from its place in the block, so nothing is kept.

A block's description is a `Spread`, a plain number for all its elements, or None where nothing is known. Floats are
then small, positive and irregular, masks are true, and integers are 0, which is a legal index.
"""

import functools
import math
import threading
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

FLOATS = (1e-3, 2e-3)  # a finite loss, a valid scale, and no reason to stop on divergence

_POOL = 1 << 16
_GOLDEN = (math.sqrt(5) - 1) / 2


class _Seeds(threading.local):
    """Each thread counts for itself, so that its stand-ins do not depend on how fast the others are."""

    taken = 0


_seeds = _Seeds()


def new_seed() -> int:
    _seeds.taken += 1
    return _seeds.taken


@dataclass(frozen=True)
class Spread:
    """Values from `low` to `high`, both included. A row has `length` elements, which lie `stride` apart."""

    low: Any
    high: Any
    length: int = 1
    stride: int = 1

    def at(self, places: Tensor) -> Tensor:
        raise NotImplementedError

    def _along(self, places: Tensor) -> Tensor:
        return places // self.stride % self.length


@dataclass(frozen=True)
class Choices(Spread):
    """Integers that are all equally likely, and distinct within a row."""

    seed: int = field(default_factory=new_seed)

    def at(self, places: Tensor) -> Tensor:
        count = self.high - self.low + 1
        if self.length == 1:
            return _scrambled(places, self.seed).remainder_(count).add_(self.low)
        step = next(each for each in range(int(count * _GOLDEN), count + 1) if math.gcd(each, count) == 1)
        along = self._along(places)
        first = _scrambled(places.sub(along, alpha=self.stride), self.seed)
        return first.add_(along, alpha=step).remainder_(count).add_(self.low)


class Within(Choices):
    """Integers of which only the range is known. How often each one occurs must decide no size."""


@dataclass(frozen=True)
class Ordered(Spread):
    """Each row goes through the range in even steps."""

    descends: bool = False

    def at(self, places: Tensor) -> Tensor:
        last = max(self.length - 1, 1)
        done = last - self._along(places) if self.descends else self._along(places)
        span = self.high - self.low
        if isinstance(span, float):
            return torch.add(done / last * span, self.low)
        return torch.add(done * (span // last) + done * (span % last) // last, self.low)


@dataclass(frozen=True)
class Counts(Spread):
    """`total`, shared out evenly over a row."""

    total: int = 0

    def at(self, places: Tensor) -> Tensor:
        return (self._along(places) < self.total % self.length).long().add_(self.low)


@dataclass(frozen=True)
class Mask(Spread):
    """Zeros, with this share of ones."""

    share: float = 0.5
    seed: int = field(default_factory=new_seed)

    def at(self, places: Tensor) -> Tensor:
        return _scrambled(places, self.seed).remainder_(1 << 30) < round(self.share * (1 << 30))


def is_unknown(description: Any) -> bool:
    return description is None or type(description) is Within


def read(description: Any, seed: int, like: Tensor) -> Tensor:
    """The elements that a tensor with the layout of `like` has. They must not be written to."""
    shape, strides, start, dtype = like.shape, like.stride(), int(like.storage_offset()), like.dtype
    if isinstance(description, Spread):
        places = torch.full((), start, device="cpu")
        for size, stride in zip(shape, strides, strict=True):
            places = places.unsqueeze(-1).add(torch.arange(size, device="cpu"), alpha=stride)
        return description.at(places).to(dtype)
    if description is not None or not dtype.is_floating_point:
        typical = (dtype is torch.bool) if description is None else description
        return torch.tensor(typical, device="cpu").to(dtype).expand(shape)  # it may have been cast since
    first = seed * 7919 % _POOL  # differs between tensors, so that a greedy policy still varies its actions
    if start + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) < _POOL:
        return _pool(dtype).as_strided(shape, strides, first + start)
    count = like.numel()
    return _pool(dtype)[first : first + _POOL].repeat(-(-count // _POOL))[:count].view(shape)


def without_ties(scores: Tensor) -> Tensor:
    """Guessed scores lie so close together that rounding makes them equal, and then the first would always win."""
    return torch.addcmul(wide := scores.double(), wide, read(None, new_seed(), wide), value=1e-6)


def _scrambled(places: Tensor, seed: int) -> Tensor:
    """A hash, of 62 bits."""
    mixed = places.add(seed * 0x9E3779B97F4A7C15 % (1 << 62))
    for factor in (0x3F58476D1CE4E5B9, 0x14D049BB133111EB):
        mixed.mul_(factor).bitwise_xor_(mixed >> 31)
    return mixed.bitwise_and_((1 << 62) - 1)


@functools.cache
def _pool(dtype: torch.dtype) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    with torch.inference_mode(False):
        shares = torch.rand(2 * _POOL, generator=generator, dtype=torch.float32, device="cpu")
        return shares.mul(FLOATS[1] - FLOATS[0]).add(FLOATS[0]).to(dtype)
