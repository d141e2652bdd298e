"""Memory that the job's tensors cannot have: other programs', what lies outside the allocator, and past a cap."""

from collections.abc import Iterator

from whyoom.analysis.advice import common
from whyoom.analysis.causes import Claim, Standing, is_large, rule, waste
from whyoom.analysis.evidence import Evidence
from whyoom.core.units import GIB, format_size
from whyoom.report import Finding

_MANY_WORKERS = 3


@rule
def other_processes(card: Evidence) -> Iterator[Claim]:
    if not (card.others and card.in_trouble and card.complete):
        return
    mends = card.failed and card.fits_without(others=True)
    if not (is_large(card, card.others) or (mends and card.replays)):
        return
    summary = f"Other processes hold {format_size(card.others)} of the card."
    advice, listed = [common.LOOK, common.END_OTHERS], card.listed
    if listed is None:
        summary += " Without them the job fits." * mends
    elif sum(listed) * 2 < card.others:
        summary += " The message does not list them, as happens with a desktop or with another container."
    elif len(listed) >= _MANY_WORKERS and sorted(listed)[len(listed) // 2] <= GIB:
        summary += f" There are {len(listed)}, mostly the size of a CUDA context: perhaps the job's own workers."
        advice.append(common.WORKERS_OFF_GPU)
    finding = Finding(
        cause="other-processes",
        bytes=card.others,
        summary=summary,
        advice=tuple(advice),
        basis="assumed" if card.basis == "modelled" else card.basis,
        cannot_help=_in_vain(card, card.others),
    )
    yield Claim(_standing(card, card.others, mends), finding)


@rule
def outside_allocator(card: Evidence) -> Iterator[Claim]:
    """The job holds it, but not through PyTorch. One ordinary context is not waste, and workers' have a rule."""
    size = card.outside - card.context
    context_alone_fails = card.replays and (card.context > card.room or not (card.tensors or card.workers))
    if not (card.outside and card.in_trouble and card.complete and (is_large(card, size) or context_alone_fails)):
        return
    if kinds := ", ".join(f"{kind} {format_size(part)}" for kind, part in card.outside_kinds.items() if part):
        summary = f"The job holds {format_size(card.outside)} outside PyTorch's allocator ({kinds}). "
        summary += "No change to its tensors frees that."
        summary += f" It jumped at {card.outside_where}, or just before." if card.outside_where else ""
        advice = (common.FEWER_CHANNELS,) * ("nccl" in card.outside_kinds)
    else:
        whose = "This process holds it" if card.owner_known else "Another process holds it, or this one does"
        summary = (
            f"{format_size(card.outside)} of the card is outside PyTorch's allocator, which has "
            f"{format_size(card.reserved)}. {whose} through a CUDA extension, a simulator, a renderer or another "
            "framework."
        )
        advice = (common.LOOK,) * (not card.owner_known) + (common.NO_PREALLOCATION,) * (card.backend == "CUDA")
    finding = Finding(
        cause="outside-allocator",
        bytes=card.outside,
        where=card.outside_where,
        summary=summary,
        advice=advice,
        basis=card.basis,
        cannot_help=_in_vain(card, card.outside),
    )
    yield Claim(_standing(card, size, card.fits_without(outside=True)), finding)


def _standing(card: Evidence, size: int, mends: bool) -> Standing:
    """The two kinds often come together. If neither is enough alone, the larger stands for both."""
    if not mends and card.failed and is_large(card, size) and size >= max(card.others, card.outside - card.context):
        alone = (is_large(card, card.others) and card.fits_without(others=True)) or card.fits_without(outside=True)
        mends = not alone and card.fits_without(others=True, outside=True)
        if not mends and is_large(card, card.capacity - card.tensors - card.requested) and not card.had_room:
            return Standing.LIKELY_WASTE
    return waste(card, size, fits_without=mends)


def _in_vain(card: Evidence, size: int) -> tuple[str, ...]:
    """What cannot win back `size` bytes that PyTorch does not hold."""
    if card.replays and not card.requested:  # it was not the allocator that failed
        return ()
    small = f"A smaller batch or model: all tensors together take only {format_size(card.tensors)}."
    return (small,) * (card.tensors + card.requested < size / 2) + common.options_in_vain(card) + (common.EMPTY_CACHE,)


@rule
def memory_cap(card: Evidence) -> Iterator[Claim]:
    """A per-process limit refuses the request."""
    if card.limit is None:
        return
    size, mends = card.capacity - card.limit, card.fits_without(limit=True)
    limit = format_size(card.limit)
    if card.replays:
        option = "per_process_memory_fraction in the allocator's options"
        setter = f"set_per_process_memory_fraction at {card.limit_where}" if card.limit_where else option
        summary = f"{setter} limits the process to {limit}. "
        summary += "Without that the job fits." if mends else "The job would not fit without that either."
    else:
        summary = f"This process may reserve only {limit}, and has {format_size(card.reserved)}. "
        summary += f"The card still has {format_size(card.free)} free."
    finding = Finding(
        cause="memory-cap",
        bytes=size,
        where=card.limit_where,
        summary=summary,
        advice=(common.RAISE_CAP,),
        basis=card.basis,
        cannot_help=("Ending other programs: the limit is this process's own.", common.EMPTY_CACHE),
    )
    yield Claim(waste(card, size, fits_without=mends), finding)
