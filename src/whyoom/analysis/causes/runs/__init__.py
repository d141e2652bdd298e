"""Rules that only a whole run has the evidence for."""

from collections.abc import Callable, Iterator

from whyoom.analysis.causes import Claim, rule
from whyoom.analysis.evidence.card_run import Run
from whyoom.analysis.evidence.run import RunEvidence


def run_rule(function: Callable[[Run], Iterator[Claim]]) -> Callable[[Run], Iterator[Claim]]:
    rule(lambda card: function(card.run) if isinstance(card, RunEvidence) else iter(()))
    return function
