"""Tensors that a pass through the model makes, and that grow with the batch."""

from collections.abc import Iterator

from whyoom.analysis.advice import common
from whyoom.analysis.causes import Claim
from whyoom.analysis.causes.runs import bulk, run_rule
from whyoom.analysis.evidence import attribution, leftovers
from whyoom.analysis.evidence.attribution import MODEL_STATE, total
from whyoom.analysis.evidence.card_run import Run
from whyoom.core.units import format_size
from whyoom.report import Advice, Tensors


@run_rule
def activations(run: Run) -> Iterator[Claim]:
    """Inputs and temporaries have no cause of their own, and count here when they outweigh everything else."""
    if not run.in_trouble:
        return
    live = leftovers.ordinary(run, "activations")
    passing = [tensors for tensors in leftovers.ordinary(run, "batch", "temporaries") if tensors.phase != "optimizer"]
    model_state = total(run.live_as(*MODEL_STATE))
    if total(passing) > max(total(live), model_state, total(leftovers.ordinary(run, "resident"))):
        live += passing
        summary = f"One step's inputs and intermediate results take {format_size(total(live))}."
        yield bulk.claim(run, "activations", live, summary, _advice(run))
    elif live:
        trains = _feeds_backward(run)
        summary = _summary(run, live, trains, model_state)
        yield bulk.claim(run, "activations", live, summary, _advice(run))


def _advice(run: Run) -> list[Advice]:
    if run.edges:
        return [common.SPARSE_MATRIX, common.SAMPLE_GRAPH]
    request = run.peak_request
    is_apart = (
        request and request.site.phase == "evaluation" and any("backward" in each.spans for each in run.processes)
    )
    return [common.SMALLER_EVALUATION if is_apart else common.SMALLER_BATCH]


def _feeds_backward(run: Run) -> bool:
    blocks = [block for block in run.blocks if block.role == "activations"]
    sites = ((block.size, block.request.site) for block in blocks)
    unused = {block.born for block in leftovers.of(run).unneeded}
    if sum(block.size for block in blocks if block.born in unused) * 2 > sum(block.size for block in blocks):
        return False
    graph = sum(size for size, site in sites if site.origin in ("graph", "backward"))
    return graph * 4 > sum(block.size for block in blocks)


def _summary(run: Run, live: list[Tensors], trains: bool, model_state: int) -> str:
    what = "Results kept for backward, and their gradients," if trains else "The layers' results"
    text = f"{what} take {format_size(total(live))}."
    if run.edges:
        return f"{text} They are messages, with a row for each of the graph's {run.edges:,} edges."
    follows = f"the batch of {run.batch.size:,}" if run.batch else "the size of the input"
    images = any("conv" in request.site.op for request in run.requests)
    if (
        run.batch
        and images
        and attribution.mostly(live, (tensors for tensors in live if len(tensors.shape or ()) == 4))
    ):
        follows = "batch x channels x height x width"
    if model_state * 5 < total(live):
        return f"{text} Memory follows {follows}, not the parameters."
    return f"{text} They grow with {follows}."
