"""Guesses from a message's capacity. Several models share a size, so none of this is stated as a fact."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from whyoom.analysis.advice import common
from whyoom.core.units import GIB, KIB
from whyoom.importers.logs import Failure
from whyoom.report import Finding

if TYPE_CHECKING:
    from whyoom.core.capture.events import Card

_SAME_CARD = 0.03  # totals move by this much with driver, ECC and system
_SPCONV_STACK = 64 * KIB  # 4096 x 4 ints for each thread, in its get_indice_pairs


def likely_card(failure: Failure) -> "Card | None":
    """The known card whose capacity is nearest."""
    capacity = failure.capacity
    if not capacity or failure.speaker != "CUDA":
        return None
    from whyoom.core.catalog import gpus

    for cards in (gpus.common(), gpus.known()):
        card = min(cards, key=lambda card: abs(card.capacity - capacity))
        if abs(card.capacity - capacity) <= _SAME_CARD * capacity:
            return card
    return None


def kernel_stack(failure: Failure, outside: int) -> Iterator[Finding]:
    """A known way to lose gigabytes that no tool of PyTorch's shows."""
    model = likely_card(failure)
    if model and (size := _SPCONV_STACK * model.sms * model.threads_per_sm) <= outside:
        name = model.name.removeprefix("NVIDIA ").removeprefix("GeForce ")
        yield Finding(
            cause="kernel-stack",
            bytes=size,
            summary=f"CUDA reserves a kernel's stack for every thread that the card can hold. On the {name}, "
            f"which has this capacity, a kernel stack of {_SPCONV_STACK:,} B a thread, as in spconv 1 and in mmcv's "
            f"sparse convolutions, would explain {round(size / GIB, 3):g} GiB of it. `whyoom scan` finds such kernels.",
            advice=(common.SPCONV_2,),
            basis="assumed",
        )
