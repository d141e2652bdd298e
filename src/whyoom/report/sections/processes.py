"""Who holds the memory, when the job has more than one process on its cards."""

from collections import defaultdict

from whyoom.core.units import format_size
from whyoom.report import Process, Report
from whyoom.report.blocks import (
    Blocks,
    Table,
    Text,
)
from whyoom.report.sections import cards

_ROWS_SHOWN = 8
_NAME_WIDTH = 34
_KNOWN_COMMANDS = {"multiprocessing": "worker", "default_worker.py": "Ray worker"}


def table(report: Report) -> Blocks:
    """Processes that are alike share a row."""
    shown = cards.alike(report)
    if len({process.pid for device, _ in shown for process in device.processes}) < 2:
        return
    rows = []
    for device, label in shown:
        alike: dict[tuple[str, ...], list[Process]] = defaultdict(list)
        for process in sorted(device.processes, key=lambda each: -(each.peak_reserved or 0)):
            sizes = (process.peak_allocated, process.peak_reserved, process.outside)
            key = (short_name(process), *("" if size is None else format_size(size) for size in sizes))
            alike[key].append(process)
        card = f"{label}  " if len(report.devices) > 1 else ""
        for (name, *figures), members in alike.items():
            who = f"{len(members)} x {name}, each" if members[1:] else f"{name} (pid {members[0].pid})"
            rows.append((card + who, *figures))
    yield Table("<>>>", rows[:_ROWS_SHOWN], ("Processes, at their peaks", "allocated", "reserved", "outside"))
    if rows[_ROWS_SHOWN:]:
        yield Text("... --json lists them all.", "faint", lead="  ")


def short_name(process: Process) -> str:
    command = process.command or "process"
    known = next((name for sign, name in _KNOWN_COMMANDS.items() if sign in command), None)
    program = next((word for word in command.split() if not word.startswith("-")), command)
    return known or program.rpartition("/")[2][:_NAME_WIDTH]
