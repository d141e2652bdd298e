"""How long a kernel takes on a card: its launch, and about the longest of its work, its traffic and its energy.

The constants are fitted by benchmarks/published/fit_times.py, which passes arrays through `duration`.
"""

import functools
import json
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from whyoom.analysis.time.kernels import UNKNOWN, Kernel
from whyoom.core.catalog.rates import Rates
from whyoom.core.units import MIB

FILE = os.path.join(os.path.dirname(__file__), "constants.json")
_NARROW = ((6, 0), (7, 0), (7, 5), (8, 0))  # their SMs have 64 lanes for float32, and the others 128
_WITH_HBM = ((6, 0), (7, 0), (8, 0), (9, 0), (10, 0), (10, 3))
_BUS_SHARE = 0.4  # of its rate, that copies reach: more from pinned memory, and less from other
_TENSOR_MEMORY = 0.5  # of the energy, that the B200's tensor cores take, going by its best measured product
_MEASURED = ((8, 0), (8, 6), (8, 9), (12, 0))  # the architectures with published times in half precision
_SPREAD, _UNMEASURED_SPREAD = (1.2, 1.4), (1.3, 1.53)  # below and above: a kernel is more often slow than fast
_UNKNOWN_TIMES = 5  # as long again, that a kernel without a formula may take

Constants = Mapping[str, Any]


@functools.cache
def fitted() -> Constants:
    with open(FILE, "rb") as file:
        return dict(json.load(file))


def total(launches: Sequence[tuple[Kernel, float]], card: Rates) -> float:
    """Seconds for these kernels, each so many times."""
    constants, seconds = fitted(), 0.0
    speeds = {unit: speed(unit, card, constants) for unit in {kernel.unit for kernel, _ in launches}}
    for kernel, count in launches:
        seconds += count * duration(kernel, card, speeds[kernel.unit], *factors(kernel.kind, constants), constants)
    return seconds


def interval(launches: Sequence[tuple[Kernel, float]], card: Rates) -> tuple[float, float]:
    seconds, unknown = total(launches, card), total([each for each in launches if each[0].kind == UNKNOWN], card)
    below, above = _SPREAD if card.capability in _MEASURED else _UNMEASURED_SPREAD
    return (seconds - unknown / 2) / below, (seconds + _UNKNOWN_TIMES * unknown) * above


def factors(kind: str, constants: Constants) -> tuple[float, float]:
    """By how much this kind's work, and its traffic, take longer than at the card's rates."""
    work, traffic = constants["kinds"].get(kind, (1, 1))
    return work, traffic


class Speed(NamedTuple):
    """Of a card, for one unit of work."""

    peak: float  # in a second
    cap: float  # which even a poor kernel reaches: GeForce holds its tensor cores to half their rate
    joules: float
    joules_a_byte: float


def speed(unit: str, card: Rates, constants: Constants) -> Speed:
    is_narrow, cap, picojoules = card.capability in _NARROW, math.inf, constants["picojoules"]
    if unit == "bus":
        peak, energy = card.bus * 1e9 * _BUS_SHARE, 0
    elif unit == "element":  # in cycles of one SM
        peak, energy = card.float32 * 1e12 / (128 if is_narrow else 256), picojoules["element"]
    elif getattr(card, unit) > card.float32 or (unit == "tf32" and card.capability >= (8, 0)):
        peak, energy = getattr(card, unit) * 1e12, picojoules["half"] * card.half / getattr(card, unit)
        energy *= _TENSOR_MEMORY if card.capability[0] == 10 else 1
        if card.half < card.float32 * (6 if is_narrow else 3):
            peak, cap = 2 * peak, peak * constants["boost"]
    else:
        peak = getattr(card, unit) * 1e12 * constants["float32"]["narrow" if is_narrow else "wide"]
        energy = picojoules["float32"]
    has_hbm = card.capability in _WITH_HBM
    process = (card.nm / 5) ** constants["process"]
    return Speed(peak, cap, energy * process * 1e-12, picojoules["hbm" if has_hbm else "gddr"] * 1e-12)


def duration(kernel: Kernel, card: Rates, speed: Speed, work: Any, traffic: Any, constants: Constants) -> Any:
    """`work` and `traffic` are its kind's factors. A card that would draw more than its limit lowers its clock."""
    each = ((work / speed.peak) ** 4 + speed.cap**-4) ** 0.25
    computing = kernel.work * each * (1 + constants["tail"] * card.sms / kernel.blocks)
    moved = kernel.bytes * traffic * (1 - constants["cache"] / (1 + kernel.bytes / (card.cache * MIB)))
    powering = (kernel.work * work * speed.joules + moved * speed.joules_a_byte) / card.watts
    limits, overlap = (computing, moved / (card.bandwidth * 1e9), powering), constants["overlap"]
    return sum(each**overlap for each in limits) ** (1 / overlap) + kernel.launches * constants["launch"] * 1e-6
