"""Why a job's use of the card grows with its number of environments: cached blocks, or workers' contexts."""

from collections import Counter

from whyoom.analysis.evidence.card_run import Run
from whyoom.analysis.replay.timeline import Process, Request
from whyoom.core.allocator import Allocator, Block, Driver
from whyoom.core.units import MIB, format_size

_OPS_REPLAYED = 20_000  # of the first rollout, whose steps are all alike
_ENDLESS = 1 << 62


def notes(run: Run) -> list[str]:
    allocators = run.result.allocators
    actors = [process for process in allocators if "rollout" in process.spans]
    if not actors:
        return []
    process = max(actors, key=lambda each: allocators[each].peak_reserved)
    reserved = allocators[process].peak_reserved
    requests = [each for each in run.requests if each.process is process and each.site.phase == "rollout"]
    worth_saying = min(256 * MIB, max(32 * MIB, reserved // 10))
    if sum(each.size * each.slots for each in requests) < worth_saying:
        return []
    cached, rows = min(_cached_by_rollout(run, process), reserved), _rows(requests)
    if cached < worth_saying or rows is None:
        return []
    workers = (
        f"The workers' CUDA contexts are a separate {format_size(run.extra_contexts)}, which is never given back."
        if run.extra_contexts
        else "It is not the workers: none of them holds a CUDA context."
        if len(run.processes) == 1
        else ""
    )
    return [
        f"Cached rollout blocks: {format_size(cached)} of the {format_size(reserved)} reserved was first taken for "
        f"the rollout's forward pass, which has a row for each environment ({rows:,} here), so it grows with n_envs. "
        f"PyTorch keeps those blocks for reuse, and gives them back when memory is short. {workers}".rstrip()
    ]


def _cached_by_rollout(run: Run, process: Process) -> int:
    """What the first rollout's passing tensors make an allocator reserve."""
    track, span = run.track, process.spans["rollout"][0]
    start = span.start[track.index]
    end = min(span.end[track.index] if span.end else len(track.ops), start + _OPS_REPLAYED)
    allocator = Allocator(Driver(_ENDLESS))
    blocks: dict[int, Block] = {}
    for op in track.ops[start:end]:
        if op < 0:
            if block := blocks.pop(~op, None):
                allocator.free(block)
        elif isinstance(request := track.slots[op], Request) and request.process is process and not request.optional:
            blocks[op] = allocator.malloc(request.size, request.stream)
    return allocator.reserved - allocator.allocated


def _rows(requests: list[Request]) -> int | None:
    """The first dimension of the observations."""
    leading: Counter[int] = Counter()
    for request in requests:
        if request.site.origin == "upload" and request.shape and request.shape.dims:
            leading[request.shape.dims[0]] += request.size
    return next((rows for rows, _ in leading.most_common(1)), None)
