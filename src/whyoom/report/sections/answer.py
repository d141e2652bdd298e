"""The first lines: does it fit, what does it need, and where does it fail?"""

from whyoom.core.units import format_size, format_time
from whyoom.report import Device, Doubt, Oom, Report, Verdict
from whyoom.report.blocks import (
    Blocks,
    Headline,
    Text,
    Tone,
)
from whyoom.report.sections import cards, host

_OPENINGS: dict[Verdict, tuple[str, Tone]] = {
    "fits": ("Fits on", "good"),
    "tight": ("Only just fits on", "warning"),
    "oom": ("Does not fit on", "bad"),
    "unknown": ("No verdict for", "warning"),
}
_DOUBTS_SHOWN = 4


def verdict(report: Report) -> Blocks:
    if by_host := host.answer(report):
        yield by_host
    if not report.devices and not by_host:
        opening, tone = _OPENINGS[report.verdict]
        yield Headline(opening.rpartition(" ")[0] + ".", tone)
    for device, _ in cards.alike(report):
        opening, tone = _OPENINGS[device.verdict if by_host or len(report.devices) > 1 else report.verdict]
        if opening == _OPENINGS["tight"][0] and (device.needed or 0) > (device.capacity or 0):
            opening = "May not fit on"
        yield Headline(f"{opening} {card_name(report, device)}{_capacity(device)}.", tone, _need(report, device))
    if report.oom:
        yield Text(_failure(report.oom))
    if report.reason and report.reason not in (doubt.text for doubt in report.doubts):
        yield Text(report.reason)
    yield from doubts(report)
    if report.budget is not None and (report.over_budget or report.verdict != "unknown"):
        budget = f"the budget of {format_size(report.budget)}."
        yield Headline(f"Over {budget}", "bad") if report.over_budget else Text(f"Within {budget}")
    yield from time(report)
    yield from cards.others(report)


def time(report: Report) -> Blocks:
    if (time := report.time) is None:
        return
    spans = (time.step_low, time.step_high, "a step"), (time.low, time.high, "in all")
    ends = 1 if time.at_least else 2
    said = " and ".join(f"{format_time(*(low, high)[:ends])} {what}" for low, high, what in spans if low and high)
    text = f"Takes at least {said}, as host code may be the limit" if time.at_least else f"GPU time: {said}"
    yield Text(text + ". Collectives are left out" * time.collectives + ".")


def doubts(report: Report) -> Blocks:
    for doubt in report.doubts[:_DOUBTS_SHOWN]:
        yield Text(_doubt(doubt), lead="? ")
    if more := len(report.doubts[_DOUBTS_SHOWN:]):
        yield Text(f"And {more} more, which --json lists.", lead="? ")


def _doubt(doubt: Doubt) -> str:
    text = doubt.text.removesuffix(".") + (
        f" ({doubt.where})." if doubt.where and doubt.where not in doubt.text else "."
    )
    if doubt.bound:
        text += f" That may add {format_size(doubt.bound)}."
    return text if doubt.next in text else f"{text} {doubt.next}"


def card_name(report: Report, device: Device) -> str:
    name = (device.name or "").removeprefix("NVIDIA ").removeprefix("GeForce ")
    if len(report.devices) > 1:
        label = cards.label_of(report, device.index)
        return f"{label}, {name}" if name not in ("", "GPU") else label
    return f"the {name or 'GPU'}"


def _capacity(device: Device) -> str:
    return "" if device.capacity is None else f" ({format_size(device.capacity)})"


def _need(report: Report, device: Device) -> str:
    if not device.needed:
        them = "them" if cards.label_of(report, device.index).startswith("GPUs") else "it"
        return f"The script does not use {them}." if device.needed == 0 and device.verdict == "fits" else ""
    lower_bound = report.partial or report.verdict == "unknown"
    return f"Needs {'at least' if lower_bound else 'about'} {format_size(device.needed)}."


def _failure(oom: Oom) -> str:
    parts = [
        oom.when,
        oom.where and f"at {oom.where}",
        oom.requested is not None and f"asking for {format_size(oom.requested)}",
    ]
    details = ", ".join(part for part in parts if isinstance(part, str))
    return f"{'Will fail' if oom.forecast else 'Fails'} {details or 'for lack of memory'}."
