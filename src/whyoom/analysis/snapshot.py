"""From a PyTorch snapshot to a Report. Every figure is as recorded: nothing is replayed, and no card is assumed."""

from collections import Counter, defaultdict
from dataclasses import replace

from whyoom.analysis.causes import ranking
from whyoom.analysis.evidence import Evidence, shares
from whyoom.analysis.verdict import Seen, judge
from whyoom.core.units import MIB, format_size
from whyoom.importers.snapshots.history import History, Moment
from whyoom.importers.snapshots.stacks import Maker, Makers
from whyoom.report import Device, Finding, Holder, Oom, Report, Role, Tensors

_HOLDERS = 6
_NOTABLE_GAPS = 256 * MIB  # a job that never failed needs no remedy for less, whatever share of its cache that is
# A stack shows only what was under way, so these are the likeliest roles and no more.
ROLES: dict[str | None, Role] = {
    "workspace": "workspace",
    "optimizer": "optimizer",
    "setup": "weights",
    "forward": "activations",
    "backward": "gradients",
}
WHEN = {"backward": "in backward", "optimizer": "in the optimizer's step", "forward": "in a forward pass"}
_RECORD = "torch.cuda.memory._record_memory_history(max_entries=100_000)"


def analyse(snapshot: dict[int, History]) -> Report:
    makers = Makers()
    devices = {index: _device(index, history, makers) for index, history in snapshot.items()}
    ranked = sorted(devices.values(), key=lambda each: (each.verdict != "oom", -_held(each)))
    worst = ranked[0]
    failure = fatal_failure(snapshot[worst.index])
    return Report(
        source="snapshot",
        verdict=worst.verdict,
        reason=None if failure else "A snapshot does not show the card's size, so it cannot say whether the job fits.",
        devices=tuple(devices.values()),
        oom=failure and _oom(worst.index, snapshot[worst.index], failure, makers),
        findings=tuple(
            finding for each in ranked for finding in _findings(each, snapshot[each.index], makers, failure is not None)
        ),
        notes=_notes(snapshot, ranked),
        next_command="whyoom simulate SCRIPT",
    )


def _held(device: Device) -> int:
    return sum(tensors.bytes for tensors in device.live_at_peak)


def fatal_failure(history: History) -> Moment | None:
    """The last refusal, unless the job went on allocating, as cuDNN and searches for a batch size do."""
    if not history.refusals:
        return None
    last = history.refusals[-1]
    later = sum(entry.size for entry in history.trace[last.position :] if entry.action == "alloc")
    return last if later <= MIB else None


def _device(index: int, history: History, makers: Makers) -> Device:
    moment = history.peak or history.final
    live = _tensors(history, moment, makers)
    idle = max(0, moment.reserved - moment.allocated)
    return Device(
        index=index,
        verdict=judge(Seen(failed=fatal_failure(history) is not None)),
        peak_allocated=history.peak and history.peak.allocated,
        peak_reserved=history.peak_reserved,
        final_allocated=history.final.allocated,
        final_reserved=history.final.reserved,
        peak_when=WHEN.get(_maker_at(history, moment, makers).work or ""),
        shares=shares(("tensors", moment.allocated, None), ("cache", idle, "reserved, but holding no tensor")),
        holders=_holders(live),
        live_at_peak=live,
    )


def _maker_at(history: History, moment: Moment, makers: Makers) -> Maker:
    return makers.of(history.trace[moment.position].frames) if 0 <= moment.position < len(history.trace) else Maker()


def where_made(maker: Maker) -> str | None:
    return maker.library if maker.file is None else f"{maker.file}:{maker.line}"


def _tensors(history: History, moment: Moment, makers: Makers) -> tuple[Tensors, ...]:
    sizes: dict[Maker, list[int]] = defaultdict(list)
    for block in history.live_at(moment):
        sizes[makers.of(block.frames)].append(block.size)
    groups = (
        Tensors(
            bytes=sum(each),
            count=len(each),
            role=ROLES.get(maker.work, "temporaries" if maker.recorded else "resident"),
            pid=0,
            phase=maker.phase,
            where=where_made(maker),
            function=maker.function,
            library=maker.library,
            op=maker.op,
        )
        for maker, each in sizes.items()
    )
    return tuple(sorted(groups, key=lambda tensors: -tensors.bytes))


def _holders(live: tuple[Tensors, ...]) -> tuple[Holder, ...]:
    """One for each line, and for each kind of work that has no line."""
    lines: dict[object, list[Tensors]] = defaultdict(list)
    for tensors in live:
        lines[tensors.where or tensors.role].append(tensors)
    largest = sorted(map(_holder, lines.values()), key=lambda holder: -holder.bytes)[:_HOLDERS]
    return tuple(holder for holder in largest if holder.bytes * 100 >= largest[0].bytes)


def _holder(alike: list[Tensors]) -> Holder:
    size, count = sum(each.bytes for each in alike), sum(each.count for each in alike)
    names: Counter[str] = Counter()
    for each in alike:
        names[" in ".join(filter(None, ((each.op or "").removeprefix("aten::"), each.function)))] += each.bytes
    makers = tuple(name for name, _ in names.most_common() if name)
    return Holder(bytes=size, count=count, each=size // count, role=alike[0].role, where=alike[0].where, makers=makers)


def _oom(index: int, history: History, moment: Moment, makers: Makers) -> Oom:
    entry, maker = history.trace[moment.position], _maker_at(history, moment, makers)
    return Oom(
        device=index,
        requested=entry.size,
        allocated=moment.allocated,
        reserved=moment.reserved,
        free=entry.address,
        where=where_made(maker),
        phase=maker.phase,
        when=WHEN.get(maker.work or ""),
    )


def _findings(device: Device, history: History, makers: Makers, any_failed: bool) -> list[Finding]:
    held = _held(device)
    where = next((holder.where for holder in device.holders if holder.where), None)
    when = "at the peak" if history.peak else "when the snapshot was taken"
    tensors = Finding(
        cause="live-tensors", bytes=held, where=where, summary=f"Tensors take {format_size(held)} {when}."
    )
    failure = fatal_failure(history)
    card = _evidence(device, history, failure and _oom(device.index, history, failure, makers))
    is_gappy = history.final_gaps >= _NOTABLE_GAPS
    found = ranking.findings(card, device.index) if failure or (is_gappy and not any_failed) else []
    if all(finding.cause != "live-tensors" for finding in found):
        found.insert(bool(failure), replace(tensors, holders=device.holders))
    return [replace(finding, device=device.index, basis="measured") for finding in found]


def _evidence(device: Device, history: History, oom: Oom | None) -> Evidence:
    """What PyTorch had, and what was free, stand for the card."""
    if oom is None:
        capacity, tensors, gaps = history.final.reserved, history.final.allocated, history.final_gaps
        return Evidence(
            capacity=capacity,
            whole_card=False,
            verdict=device.verdict,
            failed=False,
            tensors=tensors,
            gaps=gaps,
            spare=0,
        )
    requested, allocated, reserved, free = oom.requested or 0, oom.allocated or 0, oom.reserved or 0, oom.free or 0
    return Evidence(
        capacity=reserved + free,
        whole_card=False,
        tensors=allocated,
        holders=device.holders,
        largest=requested,
        spare=reserved + free - allocated - requested,
        requested=requested,
        reserved=reserved,
        gaps=reserved - allocated,
        free=free,
        where=oom.where,
    )


def _notes(snapshot: dict[int, History], devices: list[Device]) -> tuple[str, ...]:
    notes = []
    histories = snapshot.values()
    if survived := sum(len(each.refusals) - bool(fatal_failure(each)) for each in histories):
        notes.append(f"The trace has {survived:,} refused request{'s' * (survived > 1)} that the job got over.")
    if gaps := sum(each.final_gaps for each in histories):
        notes.append(f"Fragmentation when the snapshot was taken: {format_size(gaps)} in gaps between tensors.")
    if not any(each.peak for each in histories):
        notes.append(f"It has no trace, so the peak is not known. For one, call {_RECORD} at the start.")
    elif any(block.born < 0 for each in histories for block in each.blocks[:1]):
        notes.append("The trace starts mid-run, so the peak is that of the part which it covers.")
    if not any(tensors.where for device in devices for tensors in device.live_at_peak):
        notes.append(f"It has no Python stacks. For those, call {_RECORD} before the tensors are made.")
    return tuple(notes)
