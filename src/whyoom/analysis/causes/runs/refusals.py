"""Requests that were refused, and survived."""

from collections.abc import Iterator

from whyoom.analysis.causes import Claim, Standing
from whyoom.analysis.causes.runs import run_rule
from whyoom.analysis.evidence.card_run import Run
from whyoom.core.units import format_size
from whyoom.report import Finding


@run_rule
def survived_refusal(run: Run) -> Iterator[Claim]:
    """The script caught an out-of-memory error and went on, as a search for a batch size does on purpose."""
    survived = [refusal.request for refusal in run.track.refusals if not refusal.request.refused]
    if survived:
        first, where = survived[0], run.where(survived[0].site)
        times = "once" if len(survived) == 1 else f"{len(survived):,} times, first"
        finding = Finding(
            cause="huge-tensor" if first.size > run.capacity else "live-tensors",
            bytes=first.size,
            where=where,
            summary=f"The script ran out of memory {times}{f' at {where}' if where else ''}, asking for "
            f"{format_size(first.size)}, and went on.",
            basis=run.basis,
        )
        yield Claim(Standing.FURTHER, finding)
