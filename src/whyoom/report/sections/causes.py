"""Why it does not fit, and what to try."""

from whyoom.core.units import format_size
from whyoom.report import Finding, Report
from whyoom.report.blocks import (
    Blocks,
    Cause,
    Suggestion,
    Text,
)
from whyoom.report.sections import cards
from whyoom.report.sections.memory import holders

_OUTCOMES = {"fits": "fits", "tight": "tight", "oom": "still too much", "unknown": "no verdict", None: ""}
_FURTHER_SHOWN, _ADVICE_SHOWN = 3, 4


def main_cause(report: Report) -> Blocks:
    if main := _main(report):
        yield _cause(report, main)
        yield from holders(main.holders)


def further_findings(report: Report) -> Blocks:
    for finding in [each for each in cards.findings(report) if each is not _main(report)][:_FURTHER_SHOWN]:
        yield Text(". ".join(_cause(report, finding)), lead="Also: ")


def advice(report: Report) -> Blocks:
    """Changes that keep results come first, and among those the main cause's."""
    offered = dict.fromkeys(each for finding in report.findings for each in finding.advice)
    chosen = sorted(list(offered)[:_ADVICE_SHOWN], key=lambda each: each.changes_results)
    if chosen:
        yield Text("Try", "strong")
    for number, each in enumerate(chosen, 1):
        checked = ""
        if each.verified_peak is not None:
            checked = f"checked: needs {format_size(each.verified_peak)}, {_OUTCOMES[each.verified_verdict]}; "
        same = "same results" + " in distribution" * each.in_distribution
        same = same if each.results_checked else "meant to keep results; not yet checked"
        effect = "changes results" if each.changes_results else same
        yield Suggestion(number, each.text, checked + effect, each.changes_results, each.code)
    if chosen and _main(report):
        yield Text("More in whyoom's docs/fixing.md", "faint", lead="  ")


def _main(report: Report) -> Finding | None:
    in_trouble = report.verdict in ("oom", "tight") or report.over_budget
    return report.findings[0] if report.findings and in_trouble else None


def _cause(report: Report, finding: Finding) -> Cause:
    place = (
        f" on {cards.label_of(report, finding.device)}"
        if report.devices[1:] and isinstance(finding.device, int)
        else ""
    )
    return Cause(finding.cause + place, finding.summary)
