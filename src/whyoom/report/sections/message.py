"""For an error message or a log: the card at the moment of the failure, and what that shows."""

from whyoom.core.units import format_size
from whyoom.report import Report
from whyoom.report.blocks import (
    Blocks,
    Cause,
    Headline,
    Shares,
    Source,
    Text,
    Tone,
)


def failure(report: Report) -> Blocks:
    if (oom := report.oom) is None:
        if report.source == "log":
            yield Headline("The job did not end for lack of memory.", "warning")
            yield Text(report.reason or "")
        return
    place = "the host" if oom.device == "host" else "the GPU" if oom.device is None else f"GPU {oom.device}"
    place += f" ({format_size(oom.capacity)})" if oom.capacity else ""
    asking = f"asking for {format_size(oom.requested)}" if oom.requested is not None else None
    opening = f"Out of memory on {place}" if report.verdict == "oom" else f"Perhaps out of memory on {place}"
    if report.findings and report.findings[0].cause == "system-limit":
        opening = "One of the host's limits was reached"
    tone: Tone = "bad" if report.verdict == "oom" else "warning"
    yield Headline(", ".join(filter(None, (opening, oom.when, asking))) + ".", tone)
    if oom.where:
        yield Source(oom.where)
    if oom.source:
        yield Source(None, oom.source)


def cause(report: Report) -> Blocks:
    if report.oom:
        yield Cause(report.findings[0].cause, report.findings[0].summary)


def card(report: Report) -> Blocks:
    if report.oom is None:
        return
    device = next((each for each in report.devices if each.index == (report.oom.device or 0)), None)
    if device:
        yield Shares(device.shares, stacked=True)


def further(report: Report) -> Blocks:
    """Other causes on the same card, then the other cards that failed with it."""
    if not report.findings:
        return
    main, *rest = report.findings
    alike = []
    for finding in rest:
        if finding.device == main.device:
            yield Text(
                f"{finding.cause}. {finding.summary}", lead="Maybe: " if finding.basis == "assumed" else "Also: "
            )
        elif finding.cause == main.cause and isinstance(finding.device, int):
            alike.append(finding.device)
        else:
            place = f" on GPU {finding.device}" if isinstance(finding.device, int) else ""
            yield Text(f"{finding.cause}{place}. {finding.summary}", lead="Also: ")
    if alike:
        yield Text(f"the same on GPU {', '.join(map(str, sorted(alike)))}.", lead="Also: ")


def cannot_help(report: Report) -> Blocks:
    if report.findings and report.findings[0].cannot_help:
        yield Text("Will not help", "strong")
        for remedy in report.findings[0].cannot_help:
            yield Text(remedy, lead="  - ")
