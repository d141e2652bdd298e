"""Tells when the other processes on a card are ranks of the job itself, which must not be ended."""

from dataclasses import replace

from whyoom.analysis.evidence import message as evidence
from whyoom.core.units import GIB, format_size
from whyoom.importers.logs import Failure
from whyoom.report import Advice, Finding

_ALIKE = 0.03  # ranks do the same work, and so hold the same
_TO_THE_HOST = Advice(
    text="Load checkpoints to the host: torch.load puts each tensor back on the card that it was saved from.",
    code='torch.load(path, map_location="cpu")',
    changes_results=False,
)
_OWN_CARD = Advice(
    text='Have each rank choose its own card before anything touches CUDA, and use neither "cuda:0" nor '
    'device_map="auto".',
    code='torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))',
    changes_results=False,
)


def as_the_jobs_own(failure: Failure, found: Finding) -> Finding:
    card = evidence.of(failure)
    if found.cause != "other-processes" or card is None or not card.listed:
        return found
    others, own = card.listed, evidence.whole_process(failure) or 0
    loading = any(
        "torch/serialization" in frame.file.replace("\\", "/") or "torch.load(" in (frame.source or "")
        for frame in failure.frames
    )
    alike = max(([size for size in others if abs(size - one) <= _ALIKE * one] for one in (own, *others[:64])), key=len)
    like_this_one = abs(alike[0] - own) <= _ALIKE * own
    # A rank's card 0 may be another machine's, or the only one that it is shown. So that alone proves nothing.
    if len(alike) + like_this_one > 1 and 2 * sum(alike) + own >= sum(others):
        is_own = bool(failure.ranks) or loading or (like_this_one and len(alike) > 1 and own > 2 * GIB)
    else:
        is_own = loading and any(failure.ranks) and not failure.device and len(others) >= len(failure.ranks)
    if not is_own:
        return found
    place = "the card" if failure.device is None else f"card {failure.device}"
    summary = (
        f"The job's own ranks seem to all {'load onto' if loading else 'use'} {place}: beside this one, "
        f"{len(others)} more hold{'s' * (len(others) == 1)} {format_size(sum(others))} of it."
    )
    return replace(found, summary=summary, advice=(_TO_THE_HOST, _OWN_CARD) if loading else (_OWN_CARD, _TO_THE_HOST))
