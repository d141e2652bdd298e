"""The report of `scan`: the largest stack, and the kernels that have one."""

import os

from whyoom.core.units import format_size
from whyoom.report import Report
from whyoom.report.blocks import (
    Blocks,
    Cause,
    Gap,
    Headline,
    Source,
    Table,
    Text,
)

_SHOWN = 10


def answer(report: Report) -> Blocks:
    card = (report.devices[0].name or "").removeprefix("NVIDIA ").removeprefix("GeForce ")
    place = f"on the {card} ({format_size(report.devices[0].capacity or 0)})"
    most = format_size(report.kernels[0].reserved or 0) if report.kernels else None
    if most is None:
        yield Headline("No CUDA kernels found.", "strong")
    elif report.findings:
        yield Headline(f"One launch can reserve {most} {place}.", "warning")
        yield Gap()
        yield Cause("kernel-stack", report.findings[0].summary)
    else:
        yield Headline(f"No large kernel stacks. The largest reserves {most} {place}.", "good")


def table(report: Report) -> Blocks:
    """Variants of a template that have the same stack share a row."""
    rows = dict.fromkeys(
        (k.library, k.reserved, k.stack_bytes, k.name) for k in report.kernels or () if k.reserved != 0
    )
    shown = list(rows)[:_SHOWN]
    cells: list[tuple[str, ...] | Source] = []
    for library in dict.fromkeys(row[0] for row in shown):
        cells.append(Source(os.sep.join(library.split(os.sep)[-3:])))
        for _, size, stack, name in (row for row in shown if row[0] == library):
            cells.append(("?", "recursive", name) if size is None else (format_size(size), f"{stack:,} B", name))
    if cells:
        yield Table(">><", cells, ("Reserves", "Stack", "Kernel"))
    if len(rows) > _SHOWN:
        yield Text(f"and {len(rows) - _SHOWN:,} more with a stack; --json lists them.", "faint", lead="  ")
