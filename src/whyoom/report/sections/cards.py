"""Cards with the same answer are spoken of once, and other cards that would do are named."""

from collections.abc import Sequence
from typing import NamedTuple

from whyoom.core.units import format_size, format_time
from whyoom.report import Device, Finding, Report
from whyoom.report.blocks import Blocks, Table, Text
from whyoom.report.time import OnCard

_NAMED = 4
_FASTER = 0.85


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
    if not any(device.needed for device in report.devices):
        return
    fitting, common = [card for card in report.cards if card.verdict == "fits"], {card.id for card in gpus.common()}
    if not fitting:
        yield Text("This run shows no card that it fits.")
        return
    named = _worth_naming([card for card in fitting if card.id in common] or fitting)
    head = time_head(named)
    rows = [(card.id, format_size(card.spare or 0), time_on(card))[: 2 + bool(head)] for card in named]
    title = "Cards that it fits" + f", {len(named)} of {len(fitting)}" * (len(fitting) > len(named))
    yield Table("<>>"[: 2 + bool(head)], rows, (title, "to spare", head)[: 2 + bool(head)])


def time_head(cards: Sequence[OnCard]) -> str:
    return "GPU time" if any(card.total for card in cards) else "a step" * any(card.step for card in cards)


def time_on(card: OnCard) -> str:
    return format_time(seconds) if (seconds := card.total or card.step) else ""


def _worth_naming(cards: list[OnCard]) -> list[OnCard]:
    """From the smallest to the fastest, by way of those that are clearly faster than any smaller one."""
    faster = cards[:1]
    for card in cards:
        if (card.total or card.step or 0) < _FASTER * (faster[-1].total or faster[-1].step or 0):
            faster.append(card)
    chosen = {faster[round(at * (len(faster) - 1) / (_NAMED - 1))] for at in range(_NAMED)}
    chosen |= set([card for card in cards if card not in chosen][: _NAMED - len(chosen)])
    return [card for card in cards if card in chosen]


def _label(indices: list[int]) -> str:
    starts = [index for index in indices if index - 1 not in indices]
    ends = [index for index in indices if index + 1 not in indices]
    spans = (str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True))
    return f"GPU{'s' * (len(indices) > 1)} {', '.join(spans)}"
