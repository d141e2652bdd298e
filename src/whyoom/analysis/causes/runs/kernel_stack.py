"""A kernel's stack is reserved for every thread that the card can hold, from the kernel's first launch on.

Loading a library reserves nothing. A simulation sees launches, and a recording measures what they take. A scan
knows only what is loaded, and so does a capture from the portable engine, which earlier releases had.
"""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from whyoom.analysis.causes import Claim, Standing, is_large, waste
from whyoom.analysis.causes.runs import run_rule
from whyoom.analysis.evidence.attribution import relative
from whyoom.analysis.evidence.card_run import Run
from whyoom.analysis.replay.timeline import Process
from whyoom.core.capture.events import Card, KernelStack
from whyoom.core.catalog.stacks import ORDINARY_STACK, growth, reserved
from whyoom.core.units import GIB, format_size
from whyoom.report import Advice, Basis, Doubt, Finding

_ADVICE = Advice(
    text="Upgrade the library, or rebuild it with smaller per-thread arrays. A smaller batch and allocator settings "
    "do not shrink a stack.",
    changes_results=False,
)
_SPCONV_ADVICE = Advice(
    text="The name is that of an index kernel of spconv 1, which mmcv also carries. Install spconv 2, which has no "
    "such stack.",
    changes_results=False,
)


class Suspect(NamedTuple):
    stack: int
    name: str
    library: str
    where: str | None = None  # the line that loaded or launched it
    launched: bool = False


def finding(suspect: Suspect, card: Card, sequel: str, *, basis: Basis = "modelled", processes: int = 1) -> Finding:
    size = reserved(suspect.stack, card)
    return Finding(
        cause="kernel-stack",
        bytes=size * processes,
        where=suspect.where,
        summary=f"{_title(suspect)} has a stack of {suspect.stack:,} bytes a thread. From its first launch, CUDA holds "
        f"that for all {card.sms * card.threads_per_sm:,} threads of the card: {format_size(size)} outside PyTorch's "
        f"allocator{f', in each of {processes} processes' * (processes > 1)}. {sequel}".rstrip(),
        advice=(_SPCONV_ADVICE if "indicepair" in suspect.name.lower().replace("_", "") else _ADVICE,),
        basis=basis,
    )


def allowance(runs: Sequence[Run], card: Card) -> int:
    """What simulated processes would need on top on `card`, if each launched its largest kernel."""
    simulated = [run for run in runs if run.basis == "modelled"]

    def extra(each: Suspect, run: Run) -> int:
        return growth(each.stack, card) - each.launched * growth(each.stack, run.card)  # less what is counted already

    return max((sum(extra(each, run) for each in _largest(run)) for run in simulated), default=0)


def doubts(runs: Sequence[Run]) -> Iterator[Doubt]:
    """With no bound, since a launch would not make the job tight, but fail."""
    for run in filter(_hangs_on_a_launch, runs):
        suspect = _largest(run)[0]
        yield Doubt(
            kind="kernel-stack",
            where=suspect.where,
            text=f"PyTorch's share fits, but not beside the {format_size(reserved(suspect.stack, run.card))} that "
            f"{_title(suspect)} reserves once launched. This run did not see whether it is.",
            next="A new simulation of the job that launches it sees that, and so does `whyoom record`.",
        )


@run_rule
def kernel_stack(run: Run) -> Iterator[Claim]:
    """False alarm: a library often holds variants of a kernel that the job never launches."""
    suspects = _largest(run)
    if not suspects:
        return
    launched = [each for each in suspects if each.launched] if run.basis == "modelled" else _launched(run)
    if launched:
        size = sum(growth(each.stack, run.card) for each in launched)
        if run.in_trouble or _is_notable(run, size):
            sequel = f"That matches the {format_size(sum(run.outside.values()))} measured there."
            sequel = sequel if run.basis == "measured" else "The job launches it."
            standing = waste(run, size, fits_without=run.fits_if(capacity=run.capacity + size))
            yield Claim(standing, finding(launched[0], run.card, sequel, basis=run.basis, processes=len(launched)))
    elif _hangs_on_a_launch(run):
        sequel = "If the job launches it, the job does not fit."
        yield Claim(Standing.WASTE, finding(suspects[0], run.card, sequel, basis="assumed", processes=len(suspects)))
    elif _is_notable(run, reserved(suspects[0].stack, run.card)):
        sequel = "It is loaded, and is not counted here: " + (
            "this run did not see launches."
            if run.basis == "modelled"
            else "that much was never measured, so it was not launched, or its launch found no room."
        )
        yield Claim(Standing.FURTHER, finding(suspects[0], run.card, sequel, basis="assumed", processes=len(suspects)))


def _is_notable(run: Run, size: int) -> bool:
    return size >= GIB or is_large(run, size)


def _hangs_on_a_launch(run: Run) -> bool:
    extra = allowance([run], run.card)
    return bool(extra) and run.verdict != "oom" and (run.needed or 0) + run.uncertainty + extra > run.capacity


def _launched(run: Run) -> list[Suspect]:
    """For each process, the largest stack that would explain most of what it holds outside the allocator."""
    found = []
    for process in run.processes:
        held = sum(event.size for (owner, _), event in run.result.peak_outside.items() if owner is process)
        found += [each for each in _suspects(run, process) if held / 2 <= reserved(each.stack, run.card) <= held][:1]
    return sorted(found, key=lambda each: -each.stack)


def _largest(run: Run) -> list[Suspect]:
    """One for each process, since a context has one area for stacks."""
    found = [each for process in run.processes for each in _suspects(run, process)[:1]]
    return sorted(found, key=lambda each: -each.stack)


def _suspects(run: Run, process: Process) -> list[Suspect]:
    found = [
        Suspect(stack, name, library, where and relative(where, run.timeline.header.cwd), launched)
        for _, library, name, stack, cards, where, launched in process.said(KernelStack)
        if run.index in cards and ORDINARY_STACK < stack < 1 << 40
    ]
    return sorted(found, key=lambda each: -each.stack)


def _title(suspect: Suspect) -> str:
    return f"{suspect.name} in {os.path.basename(suspect.library)}"
