"""What grew or shrank between two reports, and why."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from whyoom.core.units import format_size
from whyoom.report import Report, Tensors
from whyoom.report.comparison import Comparison, Difference

_TOTALS = {
    "needed": "needed",
    "peak_total": "in nvidia-smi",
    "peak_reserved": "reserved",
    "peak_allocated": "allocated",
}
_GROUPS: dict[Any, Callable[[Tensors], str | None]] = {
    "role": lambda tensors: tensors.role,
    "module": lambda tensors: tensors.module,
    "line": lambda tensors: tensors.where,
}
_NOTICEABLE = 0.1  # of the largest change, for another to be given as a reason


def compare(before: Report, after: Report, names: tuple[str, str]) -> Report:
    """The later report, with the differences."""
    totals = tuple(_totals(before, after))
    parts = [*_tensors(before, after), *_beyond_tensors(before, after), *_processes(before, after)]
    changes = tuple(sorted((part for part in parts if part.growth), key=lambda part: -abs(part.growth)))
    summary = (_answer(totals), *_reasons(changes, before, after))
    comparison = Comparison(before=names[0], after=names[1], summary=summary, totals=totals)
    return replace(after, changes=changes, comparison=comparison, notes=tuple(_notes(before, after, names)))


def _difference(kind: Any, name: str, before: int, after: int, why: str | None = None) -> Difference:
    return Difference(kind=kind, name=name, before=before, after=after, growth=after - before, why=why)


def _sum(report: Report, field: str) -> int | None:
    known = [size for device in report.devices if (size := getattr(device, field)) is not None]
    return sum(known) if known else None


def _totals(before: Report, after: Report) -> Iterator[Difference]:
    for field, name in _TOTALS.items():
        old, new = _sum(before, field), _sum(after, field)
        if old is not None and new is not None:
            yield _difference("total", name, old, new)
    if before.host.peak is not None and after.host.peak is not None:
        yield _difference("host", "host memory", before.host.peak, after.host.peak)


def _tensors(before: Report, after: Report) -> Iterator[Difference]:
    for kind, name_of in _GROUPS.items():
        groups: dict[str, tuple[list[Tensors], list[Tensors]]] = defaultdict(lambda: ([], []))
        for side, report in enumerate((before, after)):
            for tensors in (each for device in report.devices for each in device.live_at_peak):
                if name := name_of(tensors):
                    groups[name][side].append(tensors)
        for name, (old, new) in groups.items():
            yield _difference(
                kind, name, sum(each.bytes for each in old), sum(each.bytes for each in new), _why(old, new)
            )


def _why(old: list[Tensors], new: list[Tensors]) -> str | None:
    """From the kind of tensor that holds most on each side."""
    if not old or not new:
        return "live only at the later peak" if new else "live only at the earlier peak"
    (was, count_was), (now, count_now) = _commonest(old), _commonest(new)
    if was[0] is None or now[0] is None:
        return None
    if was[0] != now[0]:
        return f"{list(was[0])} became {list(now[0])}"
    if was[1] != now[1]:
        return f"{was[1]} became {now[1]}"
    return f"{count_was:,} of {list(now[0])} became {count_now:,}" if count_was != count_now else None


def _commonest(live: list[Tensors]) -> tuple[tuple[Any, Any], int]:
    held: Counter[tuple[Any, Any]] = Counter()
    for tensors in live:
        held[tensors.shape, tensors.dtype] += tensors.bytes
    kind = held.most_common(1)[0][0]
    return kind, sum(tensors.count for tensors in live if (tensors.shape, tensors.dtype) == kind)


def _beyond_tensors(before: Report, after: Report) -> Iterator[Difference]:
    old, new = (
        (_sum(report, "peak_reserved") or 0) - (_sum(report, "peak_allocated") or 0) for report in (before, after)
    )
    yield _difference("cache", "cached blocks", old, new, "freed blocks that PyTorch keeps, and gives back when short")
    held = [
        [each.outside for device in report.devices for each in device.processes if each.outside]
        for report in (before, after)
    ]
    counts = [len(sizes) for sizes in held]
    why = f"CUDA contexts, one for each process: {counts[0]} became {counts[1]}" if counts[0] != counts[1] else None
    yield _difference("outside", "outside the allocator", sum(held[0]), sum(held[1]), why)


def _processes(before: Report, after: Report) -> Iterator[Difference]:
    """Process ids differ between runs, so the largest processes are set against each other, and then the rest."""
    sides: list[Counter[str]] = [Counter(), Counter()]
    for held, report in zip(sides, (before, after), strict=True):
        for device in report.devices:
            sizes = sorted(((each.peak_reserved or 0) + (each.outside or 0) for each in device.processes), reverse=True)
            card = f" on GPU {device.index}" if max(len(before.devices), len(after.devices)) > 1 else ""
            held[f"main process{card}"], held[f"other processes{card}"] = sum(sizes[:1]), sum(sizes[1:])
    for name in dict.fromkeys([*sides[0], *sides[1]]):
        yield _difference("process", name, sides[0][name], sides[1][name])


def _answer(totals: tuple[Difference, ...]) -> str:
    on_card = [total for total in totals if total.kind == "total"]
    changed = next((total for total in on_card if total.growth), None)
    if changed is None:
        return "Both runs use the same GPU memory." if on_card else "These runs have no GPU figure in common."
    verb = {"needed": "needs", "in nvidia-smi": "shows in nvidia-smi"}.get(changed.name, f"has {changed.name}")
    return (
        f"The later run {verb} {format_size(abs(changed.growth))} {'more' if changed.growth > 0 else 'less'}: "
        f"{format_size(changed.after)} against {format_size(changed.before)}."
    )


def _reasons(changes: tuple[Difference, ...], before: Report, after: Report) -> Iterator[str]:
    parts = [change for change in changes if change.kind in ("role", "cache", "outside")]  # these add up to the whole
    for part in parts[:3]:
        if abs(part.growth) >= _NOTICEABLE * abs(parts[0].growth):
            moved = f"{'up' if part.growth > 0 else 'down'} by {format_size(abs(part.growth))}"
            yield f"{part.name.capitalize()}: {moved}" + (f" ({part.why})." if part.why else ".")
    moments = [
        next((device.peak_when for device in report.devices if device.peak_when), None) for report in (before, after)
    ]
    phases = [_phase_of_peak(report) for report in (before, after)]
    if all(moments) and all(phases) and phases[0] != phases[1]:
        yield f"The peak was {moments[0]}, and is now {moments[1]}."


def _phase_of_peak(report: Report) -> str | None:
    passing = (each for device in report.devices for each in device.live_at_peak if each.role == "activations")
    phase = next((each.phase for each in passing), None)
    return "update" if phase == "backward" else phase


def _notes(before: Report, after: Report, names: tuple[str, str]) -> Iterator[str]:
    earlier = {knob.knob: knob.value for knob in before.knobs}
    if moved := [
        f"{k.knob} from {earlier[k.knob]} to {k.value}" for k in after.knobs if earlier.get(k.knob, k.value) != k.value
    ]:
        yield f"Knobs that differ: {', '.join(moved)}."
    if before.source != after.source:
        made = {"simulate": "simulated", "record": "recorded", "snapshot": "a PyTorch snapshot"}
        yield f"{names[0]} is {made[before.source or '']}, and {names[1]} is {made[after.source or '']}."
    if {device.name for device in before.devices} != {device.name for device in after.devices}:
        yield "They ran on different cards, so their contexts, workspaces and caches differ too."
    for name, report in zip(names, (before, after), strict=True):
        if report.partial:
            yield f"{name} did not run to its end, so its figures are lower bounds."
    yield from (note for note in after.notes if note not in before.notes)
