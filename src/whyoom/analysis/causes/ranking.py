"""The order in which the rules' claims stand."""

# ruff: noqa: F401  # importing a file registers its rules
from dataclasses import replace

from whyoom.analysis.causes import RULES, Claim, Standing, fragmentation, is_large, one_moment, oversize, taken
from whyoom.analysis.evidence import Evidence
from whyoom.report import Finding

# The order among causes of the same standing, the most specific first. The rest go by size.
_SPECIFIC_FIRST = (
    "retained-graph",
    "unneeded-autograd",
    "kernel-stack",
    "kv-cache",
    "growing-container",
    "worker-contexts",
    "other-processes",
    "outside-allocator",
    "memory-cap",
)


def findings(card: Evidence, device: int | None) -> list[Finding]:
    """The main cause first."""
    if card.replays:  # a pasted message is answered without importing what replays a capture
        from whyoom.analysis.causes.runs import (
            activations,
            bulk,
            generation,
            held_data,
            kernel_stack,
            leaks,
            refusals,
            workers,
        )
    claims = sorted((claim for each in RULES for claim in each(card)), key=_order)
    return [
        replace(finding, device=device)
        for place, (standing, finding) in enumerate(claims)
        if place == 0
        or (
            is_large(card, finding.bytes or 0)
            if standing in (Standing.BULK, Standing.FIXED)
            else standing != Standing.LAST_RESORT
        )
    ]


def _order(claim: Claim) -> tuple[int, int, int]:
    cause = claim.finding.cause
    specific = _SPECIFIC_FIRST.index(cause) if cause in _SPECIFIC_FIRST else len(_SPECIFIC_FIRST)
    return claim.standing, specific, -(claim.finding.bytes or 0)
