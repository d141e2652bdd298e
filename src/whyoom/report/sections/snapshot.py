"""For a PyTorch snapshot: what each device held at its peak, and which lines had made it."""

from whyoom.core.units import format_size
from whyoom.report import Device, Holder, Report
from whyoom.report.blocks import (
    Amount,
    Blocks,
    Gap,
    Shares,
    Text,
)

_DEVICES_DRAWN = 2
_MAKERS_SHOWN = 2
_WITHOUT_A_LINE = {
    "gradients": "backward, which has no Python line",
    "workspace": "cuBLAS's workspace",
    "resident": "no stack: made before recording began, or in backward",
}


def peaks(report: Report) -> Blocks:
    for device in report.devices:
        yield Text(f"GPU {device.index}: {_figures(device)}", "strong")
    if report.reason:
        yield Text(report.reason)


def _figures(device: Device) -> str:
    final = f"{_pair(device.final_allocated, device.final_reserved)} when the snapshot was taken."
    return (
        final
        if device.peak_allocated is None
        else f"peaks of {_pair(device.peak_allocated, device.peak_reserved)}; {final}"
    )


def _pair(allocated: int | None, reserved: int | None) -> str:
    return f"{format_size(allocated or 0)} allocated and {format_size(reserved or 0)} reserved"


def devices(report: Report) -> Blocks:
    """The findings name the devices in order of need."""
    by_index: dict[object, Device] = {device.index: device for device in report.devices}
    for index in list(dict.fromkeys(finding.device for finding in report.findings))[:_DEVICES_DRAWN]:
        device = by_index[index]
        moment = "when the snapshot was taken" if device.peak_allocated is None else "at its peak"
        yield Text(", ".join(filter(None, (f"GPU {device.index} {moment}", device.peak_when))), "strong")
        yield Shares(device.shares, stacked=True)
        yield Gap()
        if device.holders:
            yield Text("Made by", "strong")
        yield from map(_holder, device.holders)
        yield Gap()


def _holder(holder: Holder) -> Amount:
    where = holder.where or _WITHOUT_A_LINE.get(holder.role, "outside your own code")
    makers = ", ".join(holder.makers[:_MAKERS_SHOWN]) + ", ..." * (len(holder.makers) > _MAKERS_SHOWN)
    detail = f"{holder.count:,} block{'s' * (holder.count > 1)}{': ' if makers else ''}{makers}"
    return Amount(format_size(holder.bytes), where, Text(detail, "faint"))


def fragmentation(report: Report) -> Blocks:
    for finding in [each for each in report.findings[1:] if each.cause == "fragmentation"][:_DEVICES_DRAWN]:
        yield Text(f"fragmentation on GPU {finding.device}. {finding.summary}", lead="Also: ")
