"""The memory is there, in pieces."""

from collections.abc import Iterator

from whyoom.analysis.advice import common
from whyoom.analysis.causes import Claim, Standing, is_large, rule
from whyoom.analysis.evidence import Evidence
from whyoom.core.units import format_size
from whyoom.report import Finding


@rule
def fragmentation(card: Evidence) -> Iterator[Claim]:
    """The tensors would fit, but the request finds no gap that is large enough."""
    if card.gaps is None or (card.had_room and card.limit is None and not card.replays):
        return
    if card.replays and card.gaps * 100 < card.capacity:  # closing them would mend it only by luck
        return
    large = is_large(card, card.gaps) and not card.overcommitted
    available = card.free if card.limit is None else card.limit - card.reserved
    if card.complete:
        roomy = card.spare >= 0 and is_large(card, card.spare + card.context)
    else:  # what the message leaves out may be free, or held
        roomy = is_large(card, card.spare) and not is_large(card, card.outside + card.others - card.requested)
    proven = card.fits_expandable
    is_main = card.failed and roomy and (proven or (large and card.gaps + available >= card.requested))
    if is_main or proven or (large and card.gaps >= card.requested and not card.replays):
        finding = Finding(
            cause="fragmentation",
            bytes=card.gaps,
            where=card.where,
            summary=_summary(card, format_size(card.gaps)),
            advice=(common.expandable(card.backend, proven=proven),) * (proven or not card.replays),
            basis=card.basis,
            holders=card.holders if card.replays else (),
            cannot_help=(common.EMPTY_CACHE,) * card.failed,
        )
        yield Claim(Standing.FRAGMENTATION if is_main else Standing.FURTHER, finding)


def _summary(card: Evidence, gaps: str) -> str:
    if not card.failed:
        return (
            f"When the snapshot was taken, {gaps} lay in gaps between tensors, which empty_cache() cannot give back. "
            "That matters only if a request is too large for each of them."
        )
    tensors = format_size(card.tensors)
    opening = f"peak at {tensors}, which would fit. But at the failure" if card.replays else f"take {tensors}. Another"
    request = format_size(card.requested) if card.requested else "the request"
    return f"Tensors {opening} {gaps} lies in gaps between them, each too small for {request}."
