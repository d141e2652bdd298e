"""One card's figures, for the report."""

from collections import Counter
from typing import get_args

from whyoom.analysis.evidence import attribution
from whyoom.analysis.evidence.card_run import Run
from whyoom.core.units import format_size
from whyoom.report import ByRole, Device, Oom, Process, Role, Share, Tensors, Verdict

_LABELS = {"resident": "resident data", "optimizer": "optimizer state"}
_SMALLEST_SHARE = 1 / 1000  # of the largest; the model is always shown, since people suspect it first


def device(run: Run, verdict: Verdict) -> Device:
    result, request, batch = run.result, run.peak_request, run.batch
    return Device(
        index=run.index,
        name=run.card.name,
        capacity=run.capacity,
        verdict=verdict,
        needed=run.needed,
        uncertainty=run.uncertainty,
        peak_allocated=result.peak.allocated,
        peak_reserved=result.peak_reserved,
        peak_total=result.peak_total,
        processes=_processes(run),
        by_role=ByRole(**{role: attribution.total(run.live_as(role)) for role in get_args(Role)}),
        peak_when=run.phases[request.process].describe(result.peak.position, request.site.phase) if request else None,
        batch_size=batch and batch.size,
        bytes_per_sample=batch and batch.per_sample,
        shares=_shares(run) if run.track.end else (),
        holders=attribution.holders(run.live),
        live_at_peak=run.live,
    )


def oom(run: Run) -> Oom | None:
    failure = run.failure
    if failure is None:
        return _oom_to_come(run)
    phases = run.phases[failure.process]
    return Oom(
        device=run.index,
        requested=failure.requested,
        allocated=failure.allocated,
        reserved=failure.reserved,
        free=failure.free,
        capacity=run.capacity,
        process=failure.held,
        others=failure.others,
        where=run.where(failure.site),
        source=failure.site.source,
        phase=failure.site.phase or None,
        step=phases.step(failure.position),
        when=phases.describe(failure.position, failure.site.phase),
    )


def _oom_to_come(run: Run) -> Oom | None:
    if run.forecast is None or (step := run.failing_step) is None:
        return None
    request, loop = (
        run.forecast.request,
        run.forecast.loop and attribution.relative(run.forecast.loop, run.timeline.header.cwd),
    )
    where = run.where(request.site) if request else None
    return Oom(
        device=run.index,
        capacity=run.capacity,
        requested=request.size if request else None,
        where=where,
        source=request.site.source if request else None,
        phase=request.site.phase if request else None,
        step=step,
        forecast=True,
        when=f"near step {step:,}" + (f" of the loop at {loop}" if loop and loop != where else ""),
    )


def _processes(run: Run) -> tuple[Process, ...]:
    allocators = run.result.allocators
    outside: Counter[object] = Counter()
    for (process, _), event in run.result.peak_outside.items():
        outside[process] += event.size
    return tuple(
        Process(
            pid=process.pid,
            command=process.command,
            peak_allocated=allocators[process].peak_allocated if process in allocators else 0,
            peak_reserved=allocators[process].peak_reserved if process in allocators else 0,
            outside=outside[process],
        )
        for process in run.processes
    )


def _shares(run: Run) -> tuple[Share, ...]:
    model_state = attribution.total(run.live_as(*attribution.MODEL_STATE))
    in_parts = model_state * 4 > run.live_bytes
    sizes: Counter[str] = Counter()
    for tensors in run.live:
        sizes[_label(tensors, in_parts)] += tensors.bytes
    sizes.update(run.outside)
    sizes["other programs"] = run.card.in_use
    sizes["still to grow"] = run.forecast.tensors if run.forecast else 0
    remarks = {"cuDNN workspace": "estimated; shrinks if short", "still to grow": "forecast; not in the peaks"}
    if run.batch:
        remarks["activations"] = f"{format_size(run.batch.per_sample)} per sample"
    contexts = [event for event in run.result.peak_outside.values() if event.kind == "context"]
    if len(contexts) > 1:
        remarks["context"] = f"{len(contexts)} processes"
    largest = max(sizes.values())
    return tuple(
        Share(label=label, bytes=size, fraction=size / largest, remark=remarks.get(label))
        for label, size in sizes.most_common()
        if size and (size >= largest * _SMALLEST_SHARE or label == "model state")
    )


def _label(tensors: Tensors, model_in_parts: bool) -> str:
    if tensors.optional:
        return "cuDNN workspace"
    if tensors.role in attribution.MODEL_STATE and not model_in_parts:
        return "model state"
    return _LABELS.get(tensors.role, tensors.role)
