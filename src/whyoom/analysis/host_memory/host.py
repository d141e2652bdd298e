"""Adds the host to a report. It changes the verdict only when there is a capacity to judge it against."""

from dataclasses import replace

from whyoom.analysis.host_memory import advice, findings
from whyoom.analysis.host_memory.use import Line, Use
from whyoom.analysis.verdict import Seen, judge, unbounded, worst
from whyoom.core.capture.events import Header
from whyoom.core.units import GIB, format_size
from whyoom.report import Report, Verdict
from whyoom.report.host import Host, HostBuffer, HostLine

# Assumed: what CUDA's libraries take on the host in each process that uses a GPU, which a simulation never loads.
CUDA_LIBRARIES = GIB


def with_host(report: Report, header: Header, use: Use) -> Report:
    if report.ending == "finished":  # growth with no known end has ended
        use.growths = [growth for growth in use.growths if growth.final is not None]
    if not use.need:
        return report
    on_gpu = {process.pid for device in report.devices for process in device.processes}
    margin = len(on_gpu) * CUDA_LIBRARIES if header.source == "simulate" else 0
    capacity = header.machine_ram if header.ram is None else header.ram
    seen = Seen() if header.ram is None else _seen(use, header.ram, margin)
    verdict = judge(seen, unbounded(report.doubts))  # bounds are of a card's memory

    short = None
    if capacity is not None and (use.need > capacity or (header.ram is not None and use.need + margin > capacity)):
        limit = f"and {'this machine' if header.ram is None else 'the host'} has {format_size(capacity)}"
        short = findings.shortage(use, int(0.95 * capacity) - margin, limit)
    found = (*filter(None, [short]), *findings.growing(use, capacity, short))

    report = replace(report, host=_host(use, header.ram, verdict), fits_on=() if seen.failed else report.fits_on)
    host_first, host_last = (*found, *report.findings), (*report.findings, *found)
    if verdict == "oom" and header.ram is not None:
        failure = findings.failure(use, header.ram)
        if report.verdict != "oom" or (report.oom and report.oom.forecast and not failure.forecast):
            return replace(report, verdict=verdict, reason=None, oom=failure, findings=host_first)
    if header.ram is not None and worst([report.verdict, verdict]) != report.verdict:
        return replace(report, verdict=verdict, reason=_why_tight(seen), findings=host_first)
    return replace(report, findings=host_last)


def _seen(use: Use, capacity: int, margin: int) -> Seen:
    outgrows = any(findings.outgrows(use, growth, capacity) for growth in use.growths)
    return Seen(failed=use.need > capacity, spare=capacity - use.need, uncertainty=margin, fragile=outgrows)


def _why_tight(seen: Seen) -> str:
    if seen.spare is None or seen.spare >= seen.uncertainty:
        return "Host memory keeps growing, so the job fits only if it ends in time."
    libraries = f"CUDA's libraries, which a simulation does not load, may take {format_size(seen.uncertainty)}"
    return f"The host has {format_size(seen.spare)} to spare, and {libraries}."


def _host(use: Use, capacity: int | None, verdict: Verdict) -> Host:
    names = [name for name in (advice.ROLLOUT, advice.REPLAY) if name in use.buffers]
    return Host(
        capacity=capacity,
        peak=use.need,
        verdict=None if verdict == "unknown" else verdict,
        lines=tuple(map(_line, use.lines)),
        rest=use.need - sum(line.bytes for line in use.lines),
        processes=use.processes,
        buffers=tuple(HostBuffer(name=name, bytes=use.buffers[name]) for name in names),
    )


def _line(line: Line) -> HostLine:
    return HostLine(
        bytes=line.bytes,
        name=f"a copy of {line.name}" if line.is_copy and line.name else line.name,
        where=line.where,
        source=line.source,
        library=line.library,
        count=line.count,
        shape=line.shape,
        dtype=line.dtype,
        processes=len(line.pids),
    )
