"""The evidence of a simulated or recorded run, which a replay can put to the test."""

from dataclasses import dataclass, replace

from whyoom.analysis.evidence import Evidence, attribution, leftovers
from whyoom.analysis.evidence.card_run import Run
from whyoom.analysis.evidence.roles import Live
from whyoom.analysis.replay.timeline import UNKNOWN_SITE, Request
from whyoom.core.capture.events import Fraction
from whyoom.report import Holder, Role


@dataclass(frozen=True, kw_only=True)
class RunEvidence(Evidence):
    replays = True
    run: Run

    def fits_without(self, *, others: bool = False, outside: bool = False, limit: bool = False) -> bool:
        capacity = self.capacity + (self.outside - self.context) * outside
        return self.run.fits_if(capacity=capacity, in_use=0 if others else self.others, capped=not limit)

    @property
    def fits_expandable(self) -> bool:
        return self.run.fits_expandable


def of(run: Run) -> RunEvidence:
    kinds = run.outside | {"context": run.one_context}
    taken = run.live_bytes + run.card.in_use + sum(run.outside.values()) + (run.forecast.tensors if run.forecast else 0)
    huge = _huge_request(run)
    evidence = RunEvidence(
        run=run,
        capacity=run.capacity,
        budget=run.budget,
        verdict=run.verdict,
        in_trouble=run.in_trouble,
        basis=run.basis,
        tensors=run.live_bytes,
        holders=attribution.holders(run.live),
        largest=huge.size if huge else 0,
        largest_holders=_holders(run, huge) if huge else (),
        spare=run.capacity - taken,
        failed=run.failure is not None,
        outside=sum(kinds.values()),
        context=run.one_context,
        outside_kinds=kinds,
        outside_where=_where_it_jumped(run) if run.basis == "measured" else None,
        workers=run.extra_contexts,
        others=run.card.in_use,
    )
    if (failure := run.failure) is None:
        return evidence
    caps = [control for control in run.track.controls(Fraction) if control.process is failure.process]
    return replace(
        evidence,
        requested=failure.requested,
        reserved=failure.reserved,
        gaps=failure.reserved - failure.allocated,
        free=failure.free,
        limit=failure.limit,
        where=run.where(failure.site),
        limit_where=run.where(run.site(caps[-1])) if caps else None,
    )


def _huge_request(run: Run) -> Request | None:
    """The first that exceeds the card, unless it stays, or grew to that as results were joined on to it."""
    staying = {block.request for block in run.blocks if block.role in ("resident", *attribution.MODEL_STATE)}
    huge = (each for each in run.requests if each.size > run.capacity and not each.optional)
    request = next((each for each in huge if each not in staying), None)
    if request and request.site.op == "cat":
        return None if any(block.request.place == request.place for block in leftovers.of(run).contained) else request
    return request


def _holders(run: Run, request: Request) -> tuple[Holder, ...]:
    role: Role = next((block.role for block in run.blocks if block.request is request), "temporaries")
    block = Live(request, request.size, role, None, 0, 0)
    return attribution.holders(attribution.group([block], run.timeline.header.cwd))


def _where_it_jumped(run: Run) -> str | None:
    held = [(event.size, process, event.site) for (process, _), event in run.result.peak_outside.items()]
    _, process, site = max(held, key=lambda each: each[0], default=(0, None, -1))
    return run.where(process.sites.get(site, UNKNOWN_SITE)) if process else None
