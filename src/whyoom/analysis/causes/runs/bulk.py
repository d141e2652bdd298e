"""What the rules for the kinds of tensor that fill a card have in common."""

from collections import Counter
from collections.abc import Iterable

from whyoom.analysis.causes import Claim, Standing
from whyoom.analysis.evidence import attribution
from whyoom.analysis.evidence.card_run import Run
from whyoom.report import Advice, Finding, Tensors


def claim(run: Run, cause: str, live: list[Tensors], summary: str, advice: Iterable[Advice]) -> Claim:
    """Pointing at the line that holds the most."""
    lines: Counter[str | None] = Counter()
    for tensors in live:
        lines[tensors.where] += tensors.bytes
    finding = Finding(
        cause=cause,
        bytes=attribution.total(live),
        where=next((where for where, _ in lines.most_common() if where), None),
        summary=summary,
        advice=tuple(advice),
        basis=run.basis,
        holders=attribution.holders(live),
    )
    return Claim(Standing.BULK, finding)
