"""Cards with the same answer are spoken of once, and other cards that would do are named."""

from typing import NamedTuple

from whyoom.core.units import format_size
from whyoom.report import Device, Finding, Report
from whyoom.report.blocks import Blocks, Text

_NAMED = 6


class Alike(NamedTuple):
    device: Device  # the one that is shown
    label: str  # "GPU 2", "GPUs 0-3, 6"


def alike(report: Report) -> list[Alike]:
    groups: dict[object, list[Device]] = {}
    for device in report.devices:
        causes = tuple((each.cause, each.where) for each in report.findings if each.device == device.index)
        need = device.index if device.needed is None else format_size(device.needed)
        parts = tuple(share.label for share in device.shares[:1])
        groups.setdefault((device.name, device.capacity, device.verdict, need, causes, parts), []).append(device)
    first = report.findings[0].device if report.findings else None
    return [
        Alike(next((each for each in group if each.index == first), group[0]), _label([each.index for each in group]))
        for group in groups.values()
    ]


def findings(report: Report) -> list[Finding]:
    """Less those of cards that another stands for."""
    shown = {device.index for device, _ in alike(report)}
    return [each for each in report.findings if each.device in shown or not isinstance(each.device, int)]


def label_of(report: Report, index: int) -> str:
    return next((label for device, label in alike(report) if device.index == index), f"GPU {index}")


def others(report: Report) -> Blocks:
    from whyoom.core.catalog import gpus

    if report.fits_on is None or report.host.verdict == "oom" or any(doubt.bound is None for doubt in report.doubts):
        return
    if any(device.needed for device in report.devices):
        common = {card.id for card in gpus.common()}
        named = ([card for card in report.fits_on if card in common] or report.fits_on)[:_NAMED]
        more = f" and {len(report.fits_on) - len(named)} more" * (len(report.fits_on) > len(named))
        yield Text(
            f"Cards that it fits: {', '.join(named)}{more}." if named else "This run shows no card that it fits."
        )


def _label(indices: list[int]) -> str:
    starts = [index for index in indices if index - 1 not in indices]
    ends = [index for index in indices if index + 1 not in indices]
    spans = (str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True))
    return f"GPU{'s' * (len(indices) > 1)} {', '.join(spans)}"
