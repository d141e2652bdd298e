"""From libraries to a report on their kernels' stacks."""

import heapq
import os
from collections import Counter
from collections.abc import Iterator, Sequence

from whyoom.analysis.causes.runs.kernel_stack import Suspect, finding
from whyoom.core import binaries
from whyoom.core.binaries.finding import compiled_files
from whyoom.core.binaries.names import readable
from whyoom.core.capture.events import Card
from whyoom.core.catalog import gpus
from whyoom.core.catalog.stacks import ORDINARY_STACK, reserved
from whyoom.core.errors import WhyoomError
from whyoom.report import Device, Report
from whyoom.report.kernels import Kernel

MOST_LISTED = 10_000

_SEQUEL = "A kernel that is never launched reserves nothing."


def scan(targets: Sequence[str], gpu: str | None = None) -> Report:
    """A file that is named must be readable. One found in a folder or package only earns a note if it is not."""
    named = gpus.find(gpu) if gpu is not None else gpus.local()
    card = named or gpus.find(gpus.DEFAULT)
    files = _files(targets)
    survey = _Survey(card)
    largest = heapq.nlargest(MOST_LISTED, survey.read(files), key=lambda pair: _rank(pair[1].size))
    kernels = tuple(_kernel(path, stack, card) for path, stack in largest)
    suspects: dict[str, Suspect] = {}
    for kernel in kernels:
        if kernel.stack_bytes and kernel.stack_bytes > ORDINARY_STACK:
            suspects.setdefault(kernel.library, Suspect(kernel.stack_bytes, kernel.name, kernel.library))
    notes = survey.notes(len(files))
    if named is None:
        notes.append(f"No card was chosen with --gpu, so the figures are for {card.id}.")
    return Report(
        source="scan",
        verdict="unknown",
        reason="A scan shows what kernels would reserve, not whether a job launches them.",
        devices=(Device(index=0, name=card.name, capacity=card.capacity),),
        findings=tuple(finding(suspect, card, _SEQUEL) for suspect in suspects.values()),
        notes=tuple(notes),
        kernels=kernels,
    )


def _files(targets: Sequence[str]) -> dict[str, bool]:
    """Each file once, however many links lead to it, with whether it was named itself."""
    found: dict[str, tuple[str, bool]] = {}
    for target in targets:
        if os.path.lexists(target) and not os.path.isdir(target):
            found[os.path.realpath(target)] = (target, True)
        else:
            for path in compiled_files(target):
                found.setdefault(os.path.realpath(path), (path, False))
    return dict(found.values())


def _rank(size: int | None) -> float:
    return 0.5 if size is None else size


def _kernel(path: str, stack: binaries.Stack, card: Card) -> Kernel:
    return Kernel(
        library=path,
        name=readable(stack.symbol),
        symbol=stack.symbol,
        arch=stack.arch,
        stack_bytes=stack.size,
        reserved=None if stack.size is None else reserved(stack.size, card),
    )


class _Survey:
    """Counts what passes through it, so that the kernels need not all be kept."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._counts: Counter[str] = Counter()
        self._skipped: list[str] = []

    def read(self, files: dict[str, bool]) -> Iterator[tuple[str, binaries.Stack]]:
        for path, was_named in files.items():
            try:
                for stack in binaries.stacks(path, self._card.capability):
                    self._counts["all"] += 1
                    self._counts["open"] += stack.size is None
                    self._counts["ptx"] += stack.arch.startswith("compute")
                    self._counts["foreign"] += not stack.for_card
                    yield path, stack
            except WhyoomError as error:
                if was_named or len(files) == 1:
                    raise
                self._skipped.append(str(error).rpartition(". ")[0] + ".")

    def notes(self, files: int) -> list[str]:
        counts = self._counts
        notes = [f"Read {_some(counts['all'], 'kernel')} in {_some(files - len(self._skipped), 'compiled file')}."]
        if counts["all"] > MOST_LISTED:
            notes[0] += f" The JSON lists the {MOST_LISTED:,} largest."
        remarks = {
            "ptx": "Estimated from PTX, without register spills: {}.",
            "open": "Recursive, so with no fixed stack size: {}.",
            "foreign": "Not built for this card, so read from the nearest architecture: {}.",
        }
        notes += [text.format(_some(counts[key], "kernel")) for key, text in remarks.items() if counts[key]]
        return notes + self._skipped


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
