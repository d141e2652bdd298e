"""How fast each known card is, by its data sheet."""

import functools
import json
import os
from typing import NamedTuple

from whyoom.core.capture.events import Card


class Rates(NamedTuple):
    capability: tuple[int, int]
    sms: int
    float64: float  # these four in TFLOP/s
    float32: float
    tf32: float
    half: float
    bandwidth: float  # GB/s
    cache: float  # MiB
    bus: float  # GB/s to the host
    watts: float
    nm: float


def of(card: Card) -> Rates | None:
    return known(card) if card.id in _rows() else None


def known(card: Card) -> Rates:
    return Rates(card.capability, card.sms, *_rows()[card.id or ""])


@functools.cache
def _rows() -> dict[str, list[float]]:
    with open(os.path.join(os.path.dirname(__file__), "rates.json"), "rb") as file:
        return dict(json.load(file)["cards"])
