"""Puts the cards' verdicts, causes and notes together."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from whyoom.analysis.advice import by_library, next_command
from whyoom.analysis.causes import ranking
from whyoom.analysis.causes.runs import kernel_stack
from whyoom.analysis.charts import of_runs
from whyoom.analysis.evidence import knobs, recorded, rollout_cache
from whyoom.analysis.evidence import run as evidence
from whyoom.analysis.evidence.attribution import relative
from whyoom.analysis.evidence.card_run import Run
from whyoom.analysis.host_memory import host
from whyoom.analysis.host_memory.use import Use, measure
from whyoom.analysis.replay.timeline import Process, Timeline, build, make_fatal
from whyoom.analysis.time.timing import Timing
from whyoom.analysis.verdict import WORST_FIRST, devices, doubts, ending, judge, other_cards, skipped, unbounded, worst
from whyoom.core import secrets, targets
from whyoom.core.capture.events import Callers, Simulated
from whyoom.core.capture.reader import Capture, collector_paused
from whyoom.core.catalog import gpus
from whyoom.core.units import format_size
from whyoom.report import Doubt, Report
from whyoom.report.host import Host

_ALL_FITS = "What ran fits, but"
_OPERATOR = re.compile(r"\b(\w+::\w+(?:\.\w+)?)")


class Analysis(NamedTuple):
    """A report, with what it was made from."""

    report: Report
    timeline: Timeline
    runs: list[Run]  # the card that is shortest of memory first
    host: Use
    timing: Timing

    @property
    def is_short(self) -> bool:
        """Whether what was seen fails, is tight or passes the budget, whatever else is in doubt."""
        return self.report.verdict in ("oom", "tight") or any(run.in_trouble for run in self.runs)

    @property
    def smallest_card(self) -> str | None:
        """Of those known, with room for all that was seen."""
        if self.report.partial or self.report.host.verdict == "oom" or not any(run.in_trouble for run in self.runs):
            return None
        return next(iter(other_cards.with_room(other_cards.judged(self.runs))), None)


def analyse(capture: Capture, *, budget: int | None = None, charts: bool = False) -> Report:
    """With a `budget`, the exit status is also 1 when a card's `needed` passes it."""
    return examine(capture, budget=budget, charts=charts).report


def examine(capture: Capture, *, budget: int | None = None, charts: bool = False) -> Analysis:
    with collector_paused():
        return of_timeline(build(capture), measure(capture), budget=budget, charts=charts)


def of_timeline(timeline: Timeline, use: Use, *, budget: int | None, charts: bool) -> Analysis:
    with collector_paused():
        for refusal in ending.fatal_refusals(timeline):
            make_fatal(refusal)
        unseen = doubts.of(timeline)
        if timeline.header.source == "record":
            runs = recorded.runs(timeline, budget, unseen)
        else:
            runs = [Run(timeline, track, budget, unseen) for track in timeline.tracks]
        if "--world" in timeline.header.options:  # the other cards are those of the ranks that were not run
            runs = [run for run in runs if run.requests] or runs[:1]
        unseen = sorted(dict.fromkeys([*unseen, *kernel_stack.doubts(runs)]), key=lambda doubt: doubt.bound is not None)
        timing = Timing(timeline)
        report = _with_times(recorded.with_measurements(_report(timeline, runs, budget, unseen), runs), timing)
        report = _with_doubts_noted(
            host.with_host(of_runs(report, runs, timing) if charts else report, timeline.header, use)
        )
        if report.findings and (report.verdict in ("oom", "tight") or report.over_budget):
            report = replace(report, next_command=next_command.fix(timeline.header))
        return Analysis(report, timeline, _ranked(runs), use, timing)


def _with_times(report: Report, timing: Timing) -> Report:
    known = {card.id: card for card in gpus.known()}
    times = {each.id: (None, None) if each.spare is None else timing.on(known[each.id]) for each in report.cards}
    cards = tuple(replace(each, total=times[each.id][0], step=times[each.id][1]) for each in report.cards)
    return replace(report, time=timing.time, cards=cards)


def _ranked(runs: list[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: (WORST_FIRST.index(run.verdict), run.seen.spare))


def _with_doubts_noted(report: Report) -> Report:
    """Programs from before there was `doubts` find in `notes` those that are not the `reason`."""
    opening = "It may need more:" if report.verdict == "oom" else _ALL_FITS
    unseen = tuple(replace(doubt, text=doubt.text.replace(_ALL_FITS, opening)) for doubt in report.doubts)
    noted = [doubt.text for doubt in unseen if doubt.text != report.reason]
    return replace(report, doubts=unseen, notes=tuple(dict.fromkeys([*noted, *report.notes])))


def _report(timeline: Timeline, runs: list[Run], budget: int | None, unseen: list[Doubt]) -> Report:
    verdicts = [judge(run.seen, unseen) for run in runs]
    verdict = worst(verdicts)
    ranked = _ranked(runs)
    reason = unseen[0].text if verdict == "unknown" else _why_tight(ranked[0]) if verdict == "tight" else None
    notes = _notes(timeline, runs, unseen)
    findings = tuple(finding for run in ranked for finding in ranking.findings(evidence.of(run), run.index))
    # A command's processes may have another torch than whyoom's own.
    users = (event for run in runs for process in run.processes for event in process.said(Simulated))
    ran = next(users, None) or next(iter(timeline.said(Simulated)), Simulated(0))
    cards = tuple(other_cards.judged(runs, is_in_doubt=bool(unbounded(unseen))))
    return Report(
        source=timeline.header.source,
        engine=ran.engine or timeline.header.engine,
        torch=ran.torch or timeline.header.torch,
        verdict=verdict,
        reason=reason,
        doubts=tuple(unseen),
        ending=ending.how(timeline),
        budget=budget,
        devices=tuple(map(devices.device, runs, verdicts)),
        host=Host(capacity=timeline.header.ram),
        oom=devices.oom(ranked[0]),
        findings=findings,
        knobs=knobs.of(timeline),
        notes=tuple(notes),
        refused=ending.refused(timeline),
        fits_on=other_cards.with_room(cards),
        cards=cards,
    )


def _why_tight(run: Run) -> str:
    spare = run.capacity - (run.needed or 0)
    if -run.card.spread <= spare < 0:
        lowest, highest = format_size(run.capacity), format_size(run.capacity + run.card.spread)
        return (
            f"This card has from {lowest} to {highest}, depending on its driver, and the need lies between. Give "
            "--memory what torch.cuda.mem_get_info() shows as its total."
        )
    if spare < 0 or (run.hangs_on_luck and spare >= run.uncertainty):
        safe = "Only a smaller job or a larger card makes it safe."
        if run.fits_if(expandable=True, optional=True, capacity=run.capacity - run.uncertainty):
            safe = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True makes it safe."
        return f"Its tensors fit, but whether it runs hangs on the luck of where the gaps between them fall. {safe}"
    return f"It has {format_size(spare)} to spare, and the estimate may be off by {format_size(run.uncertainty)}."


def _notes(timeline: Timeline, runs: list[Run], unseen: list[Doubt]) -> list[str]:
    notes = [] if timeline.header.card_was_chosen else ["No card was chosen with --gpu, so a default stood in."]
    notes += _merged([note.text for note in timeline.notes])
    if kept_from := ending.kept_from(timeline):
        notes.append(targets.refusal(kept_from))
    if any(secrets.MASK in word for word in (*timeline.header.options, *timeline.header.argv)):
        notes.append(secrets.NOTE)
    for run in runs:
        notes += rollout_cache.notes(run)
        notes += filter(None, (process_note(run, process) for process in run.processes))
        notes += _growth_notes(run)
        notes += _retry_notes(run)
    notes += skipped.notes(timeline, timeline.outcome is not None and timeline.outcome.reason == "stopped")
    if not unseen and not timeline.uses_gpu:
        notes.append(ending.UNUSED)
    if any(not run.forecast and (run.needed or 0) > 1.02 * run.result.peak_total for run in runs):
        notes.append("It needs more than its peak: with less, the gaps between blocks make it fail at some card sizes.")
    held = [event for run in runs for event in run.result.peak_outside.values()]
    if guesses := [event for event in held if event.kind == "context" and event.uncertainty]:
        size, doubt = format_size(guesses[0].size), format_size(guesses[0].uncertainty)
        notes.append(f"The CUDA context is an estimate ({size}, give or take {doubt}); --overhead sets it.")
    if timeline.header.source == "simulate" and any(run.requests for run in runs):
        notes.append("This was a simulation: the losses and rewards that it printed mean nothing.")
    return notes


@by_library
def process_note(run: Run, process: Process) -> str | None:
    """How a library spends the memory that a user would take for one lump."""
    return None


def _retry_notes(run: Run) -> Iterator[str]:
    said = (each for process in run.processes for each in process.said(Callers))
    catcher = next((each.catcher for each in said if each.catcher), None)
    if catcher and run.failure and run.basis == "modelled" and "--raise-oom" not in run.timeline.header.options:
        yield (
            f"The code at {relative(catcher, run.timeline.header.cwd)} catches out-of-memory errors, so the real job "
            "may retry with less, or skip the batch. This report is of its first try; --raise-oom shows the rest."
        )


def _growth_notes(run: Run) -> Iterator[str]:
    forecast = run.forecast
    if forecast is None or forecast.extra * 100 < (run.needed or 0):
        return
    if not run.in_trouble:
        who = f"`{forecast.variable}`" if forecast.variable else "Memory"
        rate, extra = format_size(forecast.bytes_per_step), format_size(forecast.extra)
        yield f"{who} grows by {rate} a step. The {extra} still to come is counted, and fits."
    if forecast.horizon:
        yield f"The loop's length is not known, so growth was forecast over {forecast.horizon:,} more steps."


def _merged(notes: list[str]) -> list[str]:
    """One note for all that differ only in the operator that they name."""
    operators: dict[tuple[str, str], dict[str, None]] = {}
    for note in notes:
        before, operator, after = [*_OPERATOR.split(note, maxsplit=1), "", ""][:3]
        operators.setdefault((before, after), {})[operator] = None
    return [before + ", ".join(names) + after for (before, after), names in operators.items()]
