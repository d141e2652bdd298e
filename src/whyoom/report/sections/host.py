"""Host memory: a line when it is beside the point, and a list when it is not."""

from whyoom.core.units import GIB, format_size
from whyoom.report import Report
from whyoom.report.blocks import (
    Amount,
    Blocks,
    Headline,
    Text,
)
from whyoom.report.host import Host, HostLine

_LINES_SHOWN = 4
_WORTH_A_LIST = 4 * GIB


def answer(report: Report) -> Headline | None:
    """The first line, if it is the host that decides the verdict or shares in a failure."""
    host = report.host
    if host.verdict != report.verdict or host.verdict == "fits" or host.capacity is None or host.peak is None:
        return None
    failed = host.verdict == "oom"
    opening = "Does not fit" if failed else "Only just fits"
    need = f"Needs {'at least' if report.partial else 'about'} {format_size(host.peak)}"
    return Headline(
        f"{opening} in host memory ({format_size(host.capacity)}).", "bad" if failed else "warning", f"{need}."
    )


def memory(report: Report) -> Blocks:
    host = report.host
    if host.peak is None:
        return
    over = f" over {host.processes} processes" if (host.processes or 0) > 1 else ""
    of = "" if host.capacity is None else f" of {format_size(host.capacity)}"
    title = f"Host memory: {format_size(host.peak)}{of}{over}"
    if host.peak >= _WORTH_A_LIST or any(finding.device == "host" for finding in report.findings):
        yield Text(title, "strong")
        yield from _list(host)
    elif host.buffers or host.capacity is not None or host.peak >= GIB:
        yield Text(title + ".")
    for buffer in host.buffers:
        subject = f"{buffer.name.capitalize()} ({format_size(buffer.bytes)})"
        yield Text(f"{subject} is in host memory, not on the GPU.", lead="  ")


def _list(host: Host) -> Blocks:
    for line in host.lines[:_LINES_SHOWN]:
        if 100 * line.bytes >= (host.peak or 0):
            source = Text(line.source, "code") if line.where and line.source and not line.name else None
            yield Amount(format_size(line.bytes), _description(line), source)
    if host.rest:
        yield Amount(format_size(host.rest), "Python, libraries and small objects")


def _description(line: HostLine) -> str:
    several = f"{line.count:,} arrays up to " if (line.count or 0) > 1 else ""
    parts = [
        line.name,
        line.where or line.library,
        line.shape and f"{several}{list(line.shape)} {line.dtype}",
        line.processes > 1 and f"in {line.processes} processes",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))
