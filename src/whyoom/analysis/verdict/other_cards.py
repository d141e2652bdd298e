"""Which known cards the job fits, judged from its run on one. A card that would run other kernels gets no verdict."""

from collections.abc import Iterable, Iterator, Sequence

from whyoom.analysis.causes.runs import kernel_stack
from whyoom.analysis.evidence.card_run import Run
from whyoom.analysis.replay.luck import stranded
from whyoom.analysis.verdict import worst
from whyoom.core.capture.events import BuiltFor, Card, KernelStack
from whyoom.core.catalog import gpus, overheads, stacks
from whyoom.report import Verdict
from whyoom.report.time import OnCard

_AMPERE, _ADA = (8, 0), (8, 9)
_DATA_CENTRE = (9, 10)  # the major versions that prefer cuDNN's attention
_WIDE_HEAD = 192  # past this, flash attention's backward needs more shared memory than most cards have


def judged(runs: Sequence[Run], *, is_in_doubt: bool = False) -> Iterator[OnCard]:
    """The smallest first. Other programs are taken to hold as much of each as of this one."""
    is_blind = any(run.needed is None or any(request.refused for request in run.requests) for run in runs)
    used = [] if is_blind else [_Job(run) for run in runs if run.track.end]
    for card in sorted(gpus.known(), key=lambda card: card.capacity):
        if is_blind or (used[1:] and "MIG" in card.name) or not all(job.runs_on(card) for job in used):
            yield OnCard(id=card.id or "", verdict="unknown", capacity=card.capacity)
            continue
        verdict = worst([*(job.verdict(card) for job in used), "unknown" if is_in_doubt else "fits"])
        spare = card.capacity - max((job.need(card) for job in used), default=0)
        yield OnCard(id=card.id or "", verdict=verdict, capacity=card.capacity, spare=spare)


def with_room(cards: Iterable[OnCard]) -> tuple[str, ...]:
    return tuple(card.id for card in cards if card.verdict == "fits")


class _Job:
    """What it asks of one card."""

    def __init__(self, run: Run) -> None:
        self._run, self._ran_on = run, run.card.capability
        self._types = {request.shape.dtype for request in run.requests if request.shape}
        self._attention = [request for request in run.requests if "attention" in request.site.op]
        self._heads = {each.shape.dims[3] for each in self._attention if each.shape and len(each.shape.dims) == 4}
        self._builds = [each.architectures for process in run.processes for each in process.said(BuiltFor)]
        self._workspaces = [request for request in run.requests if request.site.origin == "workspace"]
        if not self._workspaces:  # torch 2.16 takes one for each product, and gives it back
            self._workspaces = [each for each in run.requests if each.size == overheads.blas_workspace(run.card)][:1]

    def runs_on(self, card: Card) -> bool:
        has_kernels = all(gpus.has_kernels(card, built) for built in self._builds)
        return card.id == self._run.card.id or (has_kernels and self._runs_alike(card.capability))

    def verdict(self, card: Card) -> Verdict:
        run, has_room = self._run, self.need(card) <= card.capacity
        if card.id == run.card.id and (card.capacity == run.capacity or has_room) and run.verdict != "fits":
            return run.verdict if card.capacity == run.capacity else "unknown"
        if has_room:
            return "fits"
        return "oom" if (run.needed or 0) - run.uncertainty > card.capacity + card.spread else "tight"

    def _runs_alike(self, other: tuple[int, int]) -> bool:
        ran_on = self._ran_on
        if other == ran_on:
            return True
        if other < _ADA and any(dtype.startswith("float8") for dtype in self._types):
            return False
        if other < _AMPERE:  # no bfloat16, and fewer fused forms of attention
            return not ("bfloat16" in self._types or self._attention)
        if any("cudnn" in request.site.op for request in self._attention):  # it takes inputs that the others refuse
            return other[0] in _DATA_CENTRE
        if ran_on < _AMPERE:  # newer cards fuse only heads that are aligned
            return not any(head % 8 or head > _WIDE_HEAD for head in self._heads)
        return max(self._heads, default=0) <= _WIDE_HEAD or _has_shared_memory(other) >= _has_shared_memory(ran_on)

    def need(self, card: Card) -> int:
        run = self._run
        need = (run.needed or 0) + run.uncertainty + self._stacks(card)
        if card.id == run.card.id:
            return need
        need += stranded(card.capacity, run.guessed_workspace, run.guessed_workspace)
        (size, doubt), (size_here, _) = overheads.context(card), overheads.context(run.card)
        for held in run.result.peak_outside.values():
            if held.kind == "context" and (held.uncertainty or held.basis == "measured"):  # else the user gave it
                need += size - size_here + doubt - held.uncertainty
            elif held.kind == "nccl":
                scale = overheads.communicator(card, 2) / overheads.communicator(run.card, 2)
                need += round((held.size + held.uncertainty) * (scale - 1))
        if card.capability[0] >= 9 > self._ran_on[0]:
            need += sum(each.slots * max(0, overheads.blas_workspace(card) - each.size) for each in self._workspaces)
        if card.capability != self._ran_on:  # another fused attention, or other tiles, has other scratch
            need += max((request.size for request in self._attention), default=0)
        return need

    def _stacks(self, card: Card) -> int:
        run = self._run
        if run.basis == "modelled":
            return kernel_stack.allowance([run], card)
        largest = (max((each.stack for each in process.said(KernelStack)), default=0) for process in run.processes)
        return sum(max(0, stacks.growth(stack, card) - stacks.growth(stack, run.card)) for stack in largest)


def _has_shared_memory(capability: tuple[int, int]) -> bool:
    return capability == _AMPERE or capability[0] in _DATA_CENTRE
