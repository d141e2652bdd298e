"""What is left to say of a message or a snapshot, which show one moment and not what the tensors are for."""

from collections.abc import Iterator

from whyoom.analysis.advice import common
from whyoom.analysis.causes import Claim, Standing, rule
from whyoom.analysis.evidence import Evidence
from whyoom.core.units import GIB, format_size
from whyoom.report import Finding

_XPU_BLOCK = 4 * GIB
_UNSEEN = "A snapshot does not show whether something else holds much of the card; the error's text does."


@rule
def refused_with_room(card: Evidence) -> Iterator[Claim]:
    if card.replays or card.limit is not None or not card.had_room:
        return
    request = format_size(card.requested) if card.requested else "the request"
    summary = f"The driver refused {request} with {format_size(card.free)} free, so the card was not full. " + (
        "Another process may have just let go of it, a container or virtual GPU may have a quota, or, on Windows and "
        "WSL, host memory or the page file may have run out."
        if card.whole_card
        else "A per-process memory fraction does that, and the error's text would show it."
    )
    advice = (common.LOOK,) * (card.whole_card and card.backend == "CUDA")
    finding = Finding(cause="unknown", summary=summary, advice=advice, cannot_help=(common.EMPTY_CACHE,))
    yield Claim(Standing.REFUSED_WITH_ROOM, finding)


@rule
def live_tensors(card: Evidence) -> Iterator[Claim]:
    """With all figures at hand, the other causes have been ruled out. Without, the tensors must speak alone."""
    if card.replays or not card.failed:
        return
    if card.requested > card.capacity:
        yield Claim(Standing.LAST_RESORT, _too_large_for_its_share(card))
    elif card.tensors + card.requested >= card.capacity * (0.5 if card.complete else 0.8):
        yield Claim(Standing.LAST_RESORT, _tensors(card))
    elif not card.had_room:
        yield Claim(Standing.LAST_RESORT, _unexplained(card))


def _tensors(card: Evidence) -> Finding:
    tensors, gaps = format_size(card.tensors), card.gaps or 0
    more = f", and the request is for {format_size(card.requested)} more" if card.requested else ""
    advice, in_vain = [common.NO_GRAD, common.CHUNK, common.SMALLER_BATCH], [common.EMPTY_CACHE]
    if card.whole_card:
        summary = (
            f"This process's tensors take {tensors}{more}. The message cannot say whether they are activations, the "
            "model or a leak; the next command can."
        )
        if 0 < card.requested <= gaps + card.free and gaps * 50 > card.capacity:  # it may be just enough
            advice.append(common.expandable(card.backend))
        in_vain += common.options_in_vain(card)
        if card.complete and card.free + card.outside + card.others < card.requested + card.context / 2:
            in_vain.append("Ending other programs: they hold too little of the card.")
    else:
        summary = f"Tensors take {tensors} of the {format_size(card.capacity)} that PyTorch could get{more}. {_UNSEEN}"
    return Finding(
        cause="live-tensors",
        bytes=card.tensors,
        where=next((holder.where for holder in card.holders if holder.where), None),
        summary=summary,
        advice=tuple(advice),
        holders=card.holders,
        cannot_help=tuple(in_vain),
    )


def _too_large_for_its_share(card: Evidence) -> Finding:
    summary = (
        f"One tensor of {format_size(card.requested)} is larger than the {format_size(card.capacity)} that PyTorch "
        f"could get. {_UNSEEN}"
    )
    return Finding(cause="unknown", bytes=card.requested, where=card.where, summary=summary, advice=(common.SLICE,))


def _unexplained(card: Evidence) -> Finding:
    summary = (
        f"Tensors take only {format_size(card.tensors)} of {format_size(card.capacity)}, and the message does not "
        "show what holds the rest."
    )
    if card.backend == "XPU" and card.requested >= _XPU_BLOCK:
        summary += " Many Intel GPUs refuse any one block of 4 GiB or more."
    return Finding(cause="unknown", summary=summary, advice=(common.LOOK,) * (card.backend == "CUDA"))
