"""From the failures in a log to a Report. The allocator's figures go to the cause rules, and all else to `words`."""

from dataclasses import replace

from whyoom.analysis.causes import ranking
from whyoom.analysis.evidence import ROUNDING, shares
from whyoom.analysis.evidence import message as evidence
from whyoom.analysis.message import engines, likely, ranks, setting, words
from whyoom.analysis.message.commands import next_command
from whyoom.analysis.verdict import Seen, judge
from whyoom.core.units import format_size
from whyoom.importers import paths
from whyoom.importers.logs import Failure, Log
from whyoom.importers.logs.failure import STOPS, Frame
from whyoom.report import Device, Finding, Oom, Report, Share

_MOST_CARDS = 64


def analyse(log: Log) -> Report:
    """Of a log with at least one failure."""
    failures = log.failures[:_MOST_CARDS]
    first = failures[0]
    if first.kind in (*STOPS, "survived"):
        return Report(source="log", verdict=judge(Seen()), reason=words.not_memory(first), notes=_notes(log, first))
    findings = [_findings(failure) for failure in failures]
    on_cards = [failure for failure in failures if failure.device != "host"]
    return Report(
        source="log",
        verdict=judge(Seen(failed=first.certain)),
        reason=None if first.certain else "The text does not prove that memory ran out.",
        devices=tuple(sorted(map(_device, on_cards), key=lambda device: device.index)),
        oom=_oom(first),
        findings=(*findings[0], *(each[0] for each in findings[1:])),
        notes=_notes(log, first),
        next_command=next_command(first, findings[0]),
    )


def _findings(failure: Failure) -> list[Finding]:
    card = evidence.of(failure) if failure.kind == "allocator" else None
    found = ranking.findings(card, None) if card else [words.finding(failure)]
    if card and found[0].cause == "outside-allocator" and not failure.simulator:
        found += likely.kernel_stack(failure, card.outside)
    found = [engines.in_its_terms(failure, ranks.as_the_jobs_own(failure, each)) for each in found]
    found = [setting.in_its_terms(failure, each) for each in found]
    where = _where(_own_frame(failure))
    return [
        replace(each, device=failure.device, where=where, basis="assumed" if each.basis == "assumed" else "measured")
        for each in found
    ]


def _own_frame(failure: Failure) -> Frame | None:
    """The innermost of the user's code, or else of a library other than torch."""
    inward = failure.frames[::-1]
    own = next((frame for frame in inward if paths.is_users(frame.file)), None)
    return own or next((frame for frame in inward if paths.library(frame.file)), None)


def _where(frame: Frame | None) -> str | None:
    return frame and f"{frame.file}:{frame.line}"


def _oom(failure: Failure) -> Oom:
    frame, phase = _own_frame(failure), _phase(failure)
    return Oom(
        device=failure.device,
        requested=failure.requested,
        allocated=failure.allocated,
        reserved=failure.reserved,
        free=failure.free,
        capacity=failure.capacity,
        process=failure.process,
        others=sum(failure.listed) if failure.listed else None,
        where=_where(frame),
        source=frame and frame.source,
        phase=phase,
        when={None: None, "backward": "in backward", "optimizer": "in the optimizer's step"}[phase],
    )


def _phase(failure: Failure) -> str | None:
    for frame in reversed(failure.frames):
        file = frame.file.replace("\\", "/")
        if "torch/autograd/" in file and frame.function in ("backward", "grad", "_engine_run_backward"):
            return "backward"
        if "torch/optim/" in file:
            return "optimizer"
        if paths.is_users(file):  # a closure's forward pass runs inside the optimizer
            break
    return None


def _device(failure: Failure) -> Device:
    return Device(
        index=failure.device if isinstance(failure.device, int) else 0,
        capacity=failure.capacity,
        verdict=judge(Seen(failed=failure.certain)),
        shares=_shares(failure),
    )


def _shares(failure: Failure) -> tuple[Share, ...]:
    if failure.kind == "mps" and failure.limit and failure.allocated is not None:
        left = max(0, failure.limit - failure.allocated - (failure.foreign or 0))
        return shares(
            ("tensors", failure.allocated, None),
            ("outside the allocator", failure.foreign, "Metal's own"),
            ("free", left, "below the limit"),
        )
    if failure.kind == "engine-share" and failure.capacity and failure.free is not None:
        return shares(("other processes", max(0, failure.capacity - failure.free), None), ("free", failure.free, None))
    if (card := evidence.of(failure)) is None:
        return ()
    label, remark = "outside the allocator", "this process" if card.owner_known else "this process or others"
    if not card.complete:
        label, remark = "not stated", "free or held" if failure.free is None else "cache, or outside the allocator"
    return shares(
        ("tensors", card.tensors, None),
        ("idle in graph pools", (failure.allocated or 0) - card.tensors or None, None),
        ("cache", card.gaps, "gaps between tensors"),
        (label, card.outside, remark),
        ("other processes", card.others if card.others > ROUNDING else None, None),
        ("free", failure.free, None),
    )


def _notes(log: Log, failure: Failure) -> tuple[str, ...]:
    notes = []
    card = evidence.of(failure)
    if card and card.overcommitted:
        notes.append(
            "PyTorch counts more than the card has. Windows and WSL spill into system RAM, which is slow, and engines "
            "that sleep, such as vLLM, unmap memory that PyTorch still counts."
        )
    if card and failure.process is None and (process := evidence.whole_process(failure)) is not None:
        notes.append(
            f"The process listed with {format_size(process)} is taken to be this one: in a container, "
            "PyTorch does not recognise its own id."
        )
    if log.earlier:
        notes.append("The log has earlier failures too. This is the last.")
    if log.excerpted:
        notes.append("The log is long, so it was read closely only at its end, and around each kind of error.")
    return tuple(notes)
