"""Where the memory goes at the peak."""

from whyoom.core.units import format_size
from whyoom.report import Device, Holder, Report
from whyoom.report.blocks import (
    Amount,
    Blocks,
    Gap,
    Shares,
    Source,
    Text,
)
from whyoom.report.sections import cards

_MAKERS_SHOWN = 2
_MODEL_STATE = {"weights": "weights", "gradients": "gradients", "optimizer": "optimizer state"}


def peaks(report: Report) -> Blocks:
    """One chart for each card, but only one for cards that are alike."""
    for device, label in cards.alike(report):
        if device.shares:
            yield from _chart(report, device, label)
            yield Gap()
            if device.holders and not any(finding.holders for finding in report.findings[:1]):
                yield Text("Largest tensors", "strong")
                yield from holders(device.holders)
                yield Gap()


def holders(held: tuple[Holder, ...]) -> Blocks:
    """Each of the user's lines once, with its tensors under it."""
    for where in dict.fromkeys(each.where for each in held):
        here = [each for each in held if each.where == where]
        yield Source(where or "outside your own code", where and here[0].source and here[0].source.strip())
        for each in here:
            shape = "" if each.shape is None else f"{list(each.shape)} {each.dtype}  "
            yield Amount(_amount(each), shape + _makers(each), nested=True)


def _makers(holder: Holder) -> str:
    names = ", ".join(holder.makers[:_MAKERS_SHOWN]) + (", ..." if holder.makers[_MAKERS_SHOWN:] else "")
    state = _MODEL_STATE.get(holder.role)
    return f"{state}: {names}" if state and names else names or state or holder.role


def _amount(holder: Holder) -> str:
    return (f"{holder.count:,} x " if holder.count > 1 else "") + format_size(holder.each)


def _chart(report: Report, device: Device, label: str) -> Blocks:
    title = f"{label} at the peak" if len(report.devices) > 1 else "At the peak"
    title += " so far" if report.partial else ""
    yield Text(f"{title}, {device.peak_when}" if device.peak_when else title, "strong")
    yield Shares(device.shares)
    figures = {"allocated": device.peak_allocated, "reserved": device.peak_reserved, "in nvidia-smi": device.peak_total}
    if known := [f"{format_size(size)} {label}" for label, size in figures.items() if size is not None]:
        why = ", which adds the context and PyTorch's cache of freed blocks" * (len(known) == len(figures))
        yield Text(f"Peaks: {', '.join(known)}{why}.", "faint", lead="  ")
