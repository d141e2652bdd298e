"""The job's own workers each hold a CUDA context."""

from collections import Counter
from collections.abc import Iterator

from whyoom.analysis.advice import by_library
from whyoom.analysis.causes import Claim, waste
from whyoom.analysis.causes.runs import run_rule
from whyoom.analysis.evidence.card_run import Run
from whyoom.analysis.replay.timeline import UNKNOWN_SITE, Process
from whyoom.core.units import format_size
from whyoom.report import Advice, Finding


@run_rule
def worker_contexts(run: Run) -> Iterator[Claim]:
    """Every context but one. In a job that fits, a single further one is not worth a word."""
    size = run.extra_contexts
    count = round(size / run.one_context) if size else 0
    if count < (1 if run.in_trouble else 2):
        return
    workers = _workers(run)
    where = _where_opened(run, workers)
    mends = run.failure is not None and run.fits_if(capacity=run.capacity + size)
    who = f"{count} workers each hold" if count > 1 else "A second process holds"
    finding = Finding(
        cause="worker-contexts",
        bytes=size,
        where=where,
        summary=f"{who} a CUDA context of {format_size(run.one_context)}{f', opened at {where}' if where else ''}"
        + (f": {format_size(size)} in all," if count > 1 else ",")
        + " outside PyTorch's allocator. Every process that touches CUDA pays for one, however small its tensors."
        + " Without them the job fits." * mends,
        advice=tuple(_advice(run, workers)),
        basis=run.result.peak_outside[workers[0], "context"].basis,
    )
    yield Claim(waste(run, size, fits_without=mends), finding)


def _workers(run: Run) -> list[Process]:
    """Those with a context, less the one that makes most use of the card."""
    allocators = run.result.allocators
    holders = [process for process, kind in run.result.peak_outside if kind == "context"]
    main = max(holders, key=lambda process: allocators[process].peak_reserved if process in allocators else 0)
    return [process for process in holders if process is not main]


def _where_opened(run: Run, workers: list[Process]) -> str | None:
    sites = (each.sites.get(run.result.peak_outside[each, "context"].site, UNKNOWN_SITE) for each in workers)
    return next((where for where, _ in Counter(map(run.where, sites)).most_common() if where), None)


def _advice(run: Run, workers: list[Process]) -> Iterator[Advice]:
    if all(len(worker.cards) > 1 for worker in workers):
        yield Advice(
            text="Keep each rank on its own card: choose it before anything touches CUDA, and give torch.load "
            'map_location="cpu".',
            code='torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))',
            changes_results=False,
        )
        return
    sites = (site for worker in workers for site in worker.sites.values())
    if any(site.function == "<module>" for site in sites):
        text = 'Move top-level CUDA work under `if __name__ == "__main__":`, since each worker runs it again.'
        yield Advice(text=text, changes_results=False)
    yield Advice(text=off_the_card(workers), changes_results=False)
    spare = run.room - run.uncertainty - (run.needed or run.room) + run.extra_contexts
    if run.in_trouble and 0 < (fewer := spare // run.one_context) < len(workers):
        yield Advice(text=f"Use at most {fewer} worker{'s' * (fewer > 1)} on this card.", changes_results=True)


@by_library
def off_the_card(workers: list[Process]) -> str:
    if all("backward" in worker.spans for worker in workers):
        return "Give each training process a card of its own, or train in fewer at a time."
    return "Keep the workers' tensors on the CPU, and move them to the GPU in the main process."
