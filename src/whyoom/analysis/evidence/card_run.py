"""One card's part of a run, with all that a cause's rule may want to read."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from whyoom.analysis.evidence import attribution, cuts, roles, shapes
from whyoom.analysis.replay import forecast
from whyoom.analysis.replay.card import Conditions, Failure, Replayer
from whyoom.analysis.replay.luck import lucky, other_outcomes
from whyoom.analysis.replay.needed import needed
from whyoom.analysis.replay.phases import Phases
from whyoom.analysis.replay.timeline import UNKNOWN_SITE, Place, Request, Timeline, Track
from whyoom.analysis.verdict import Seen, judge, total_bound
from whyoom.core.capture.events import Site
from whyoom.core.units import GIB, MIB
from whyoom.report import Basis, Doubt, Tensors, Verdict

# cuDNN falls back to plans with little or no workspace when memory is short, so only this much of one is in doubt.
_WORKSPACE_DOUBT = 64 * MIB
_LARGEST_SHOWN = GIB  # of an estimated workspace in the peaks, which a guess should not swamp


class Run:
    def __init__(self, timeline: Timeline, track: Track, budget: int | None, doubts: Sequence[Doubt]) -> None:
        self.bounded = [doubt for doubt in doubts if doubt.bound is not None]
        self.timeline, self.track, self.budget = timeline, track, budget
        self.index, self.card, self.capacity = track.index, track.card, track.card.capacity
        self.basis: Basis = "modelled" if timeline.header.source == "simulate" else "measured"
        self.processes = [process for process in timeline.processes if track.index in process.cards]
        self.phases = {process: Phases(process, track.index) for process in self.processes}
        self.requests = track.requests()
        self.forecast = forecast.of(track, self.processes)
        self.to_come = self.forecast.extra if self.forecast else 0
        self._largest_optional = max((request.size for request in self.requests if request.optional), default=0)
        self.guessed_workspace = self._largest_optional if self.basis == "modelled" else 0
        self._replayer = Replayer(track)
        # An estimated workspace must not decide the verdict, so the replay that does leaves those out. But a script
        # that met refusals and adapted to them has to be replayed as it ran.
        self._conditions = Conditions(self.capacity, self.card.in_use, optional=bool(track.refusals), carry_on=True)
        self._judged = self._replayer.replay(self._conditions)
        self.failure: Failure | None = self._judged.failure
        self.result = self._judged  # the replay whose peaks are shown
        self.hangs_on_luck = False  # replays that are as likely as each other disagree
        if not track.refusals:
            self._try_its_luck()

    def _try_its_luck(self) -> None:
        spread, guessed = self.card.spread, self.guessed_workspace
        others = other_outcomes(self._replayer, self._conditions, spread, guessed)
        if self.failure:
            may_fit = self._judged.peak.allocated + self.card.in_use <= self.capacity + spread
            if result := may_fit and lucky(others, spread):
                self.failure, self.result, self.hangs_on_luck = None, result, True
        elif self._largest_optional:
            shown = replace(self._conditions, optional=True, ceiling=_LARGEST_SHOWN if guessed else 0, carry_on=False)
            fuller = self._replayer.replay(shown)
            self.result = self._judged if fuller.failure else fuller
            is_near = fuller.pressed or fuller.peak_total + 2 * self._largest_optional > self.capacity
            self.hangs_on_luck = bool(fuller.failure) or (is_near and any(each.failure for each in others))

    def fits_if(self, **changes: Any) -> bool:
        """Replay the same requests with some `Conditions` changed."""
        conditions = replace(self._conditions, carry_on=False, **changes)
        room = conditions.capacity - self.to_come
        return room > 0 and self._replayer.replay(replace(conditions, capacity=room)).failure is None

    def peak_without(self, places: set[Place]) -> int:
        """The most that is asked for at once, if these places asked for nothing."""
        sizes = [
            slot.size if isinstance(slot, Request) and not slot.optional and slot.place not in places else 0
            for slot in self.track.slots
        ]
        changes = sizes + [-size for size in reversed(sizes)]  # the complement of a slot counts from the end
        return max(accumulate(map(changes.__getitem__, self.track.ops)), default=0)

    @cached_property
    def fits_expandable(self) -> bool:
        """Whether expandable segments would be enough to mend a failure."""
        return self.live_bytes <= self.capacity and self.fits_if(expandable=True)

    @cached_property
    def _needed_so_far(self) -> int | None:
        return needed(self._replayer, self._conditions, self._judged) if self.track.end else 0

    @property
    def needed(self) -> int | None:
        """By the job's end, with what is forecast to grow."""
        return None if self._needed_so_far is None else self._needed_so_far + self.to_come

    @cached_property
    def failing_step(self) -> int | None:
        """Of the loop, when the failure lies beyond what was run."""
        so_far = self._needed_so_far
        if self.forecast is None or self.failure or so_far is None:
            return None
        if so_far + self.to_come <= self.capacity + self.card.spread:
            return None
        beside_tensors = min(so_far, self.capacity) - self._judged.peak.allocated
        if self.to_come < so_far - self.capacity:  # it fits by luck, and hardly grows
            return None
        return self.forecast.step_that_fills(self.capacity - beside_tensors)

    @cached_property
    def seen(self) -> Seen:
        outside = sum(event.uncertainty for event in self.result.peak_outside.values())
        skipped_steps = cuts.larger_batch(self.processes) + cuts.forecast_error(self.processes)
        return Seen(
            failed=bool(self.failure or self.failing_step or self.needed is None),
            spare=self.capacity - (self.needed or 0),
            uncertainty=outside + min(self._largest_optional, _WORKSPACE_DOUBT) + skipped_steps,
            fragile=self.hangs_on_luck,
        )

    @property
    def uncertainty(self) -> int:
        return self.seen.uncertainty + total_bound(self.bounded)

    @cached_property
    def verdict(self) -> Verdict:
        """But for the doubts without a bound, which say nothing of why memory is short."""
        return judge(self.seen, self.bounded)

    @property
    def room(self) -> int:
        """What the job has to fit in."""
        return self.capacity if self.budget is None else min(self.capacity, self.budget)

    @property
    def in_trouble(self) -> bool:
        return self.verdict != "fits" or (self.needed or 0) > self.room

    @cached_property
    def blocks(self) -> list[roles.Live]:
        """Those live at the peak."""
        cached = {block.born for block in self.cache.blocks} if self.cache else set()
        return [block._replace(role="activations") if block.born in cached else block for block in self._blocks]

    @cached_property
    def _blocks(self) -> list[roles.Live]:
        return roles.live_at(self.track, self.result.peak.position, self.result.sizes_at_peak(), self.phases)

    @cached_property
    def cache(self) -> shapes.Cache | None:
        return shapes.cache(self.requests, self._blocks)

    @cached_property
    def edges(self) -> int | None:
        return shapes.edges(self.requests, self.blocks)

    @cached_property
    def live(self) -> tuple[Tensors, ...]:
        """The same, grouped, and the largest first."""
        return attribution.group(self.blocks, self.timeline.header.cwd)

    def live_as(self, *wanted: str) -> list[Tensors]:
        return [tensors for tensors in self.live if tensors.role in wanted]

    @cached_property
    def live_bytes(self) -> int:
        """At the peak, less workspaces that the job can do without."""
        return attribution.total(tensors for tensors in self.live if not tensors.optional)

    @cached_property
    def batch(self) -> attribution.Batch | None:
        return None if self.edges else attribution.batch(self.live)

    @property
    def outside(self) -> dict[str, int]:
        """By kind, what the job's processes hold outside their allocators when that is most."""
        return self.result.outside_at_most

    @cached_property
    def one_context(self) -> int:
        """What any job pays, and so is not waste."""
        return max((each.size for each in self.result.peak_outside.values() if each.kind == "context"), default=0)

    @property
    def extra_contexts(self) -> int:
        """Bytes of the contexts that are open at once, less that one."""
        return max(0, self.outside.get("context", 0) - self.one_context)

    @cached_property
    def peak_request(self) -> Request | None:
        """The one that makes the peak."""
        position = self.result.peak.position
        slot = self.track.slots[self.track.ops[position]] if position >= 0 else None
        return slot if isinstance(slot, Request) else None

    def site(self, control: Any) -> Site:
        """That of a `Control` whose event has one."""
        site: Site = control.process.sites.get(control.event.site, UNKNOWN_SITE)
        return site

    def where(self, site: Site) -> str | None:
        return attribution.where(site, self.timeline.header.cwd)
