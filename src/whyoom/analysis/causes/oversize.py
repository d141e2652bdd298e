"""One request that is too much for any state of the card."""

from collections.abc import Iterator
from dataclasses import replace

from whyoom.analysis.advice import common
from whyoom.analysis.causes import Claim, Standing, rule
from whyoom.analysis.evidence import Evidence
from whyoom.core.units import format_size
from whyoom.report import Finding


@rule
def huge_tensor(card: Evidence) -> Iterator[Claim]:
    if card.largest > card.capacity and (
        found := larger_than(card.largest, card.capacity if card.whole_card else None)
    ):
        where = card.largest_holders[0].where if card.largest_holders else card.where
        yield Claim(Standing.HUGE_TENSOR, replace(found, where=where, basis=card.basis, holders=card.largest_holders))


def larger_than(size: int, capacity: int | None) -> Finding | None:
    """A card whose capacity is not known may be the largest in common use."""
    if capacity:
        return finding(size, f"the whole card ({format_size(capacity)})") if size > capacity else None
    from whyoom.core.catalog import gpus

    return finding(size, "any common card") if all(size > card.capacity for card in gpus.common()) else None


def finding(size: int, than: str) -> Finding:
    return Finding(
        cause="huge-tensor",
        bytes=size,
        summary=f"One tensor of {format_size(size)} is larger than {than}.",
        advice=(common.SLICE, common.CHECK_SHAPE),
        cannot_help=("Freeing memory, empty_cache() or the allocator's options: it would not fit an empty card.",),
    )
