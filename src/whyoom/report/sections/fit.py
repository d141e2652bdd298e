"""The answer of `whyoom fit`: the value, the runs behind it, and the knobs that there are."""

from whyoom.core.units import format_size
from whyoom.report import Report
from whyoom.report.blocks import (
    Blocks,
    Headline,
    Table,
    Text,
    Tone,
    Trial,
    Trials,
)

_VERDICTS: dict[str, tuple[str, Tone]] = {
    "fits": ("fits", "good"),
    "tight": ("tight", "warning"),
    "oom": ("does not fit", "bad"),
    "unknown": ("no verdict", "warning"),
}
_KNOBS_SHOWN = 20


def answer(report: Report) -> Blocks:
    fit = report.fit
    if fit is None or fit.knob is None:
        return
    if fit.value is None:
        yield Headline(f"No value of {fit.knob} was found to fit.", "bad", fit.summary)
    else:
        end = "smallest" if fit.more_is_less else "largest"
        yield Headline(f"{fit.knob}={fit.value} is the {end} value found to fit.", "good", fit.summary)
    if fit.suggested:
        yield Text(f"Nearby, {fit.suggested} {fit.suggested_because}, and fits too.")
    if fit.bytes_per_unit:
        fixed = "" if fit.fixed_bytes is None else f", on top of a fixed {format_size(fit.fixed_bytes)}"
        yield Text(f"Near there, each unit of the knob adds about {format_size(fit.bytes_per_unit)}{fixed}.")
    if tried := sorted(fit.tried, key=lambda trial: trial.value):
        trials = [
            Trial(each.value, each.needed, *_VERDICTS[each.verdict], each.host if report.host.capacity else None)
            for each in tried
        ]
        limit = min(filter(None, (report.budget, *(device.capacity for device in report.devices))), default=None)
        yield Trials(fit.knob, trials, limit)
        yield Text(f"With {fit.knob}={fit.value or tried[0].value}:", "strong")


def knobs(report: Report) -> Blocks:
    """When no knob was named, or the one that was is not the one that matters."""
    fit = report.fit
    if fit is None or (fit.knob is not None and fit.value is not None and (fit.bytes_per_unit or fit.more_is_less)):
        return
    listed = [knob for knob in report.knobs if knob.value is not None and knob.knob != fit.knob][:_KNOBS_SHOWN]
    if listed:
        yield Text("Knobs that the script reached" if fit.knob is None else "Its other knobs", "strong")
        yield Table("<><", [(knob.knob, f"{knob.value:,}", knob.meaning or "") for knob in listed])
    if fit.knob is None:
        yield Text("Any argument of a class or function is a knob too, written like Trainer.batch_size.")
