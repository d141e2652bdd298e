"""Its actors and remedies, and how a learner spends its memory."""

from typing import NamedTuple

from whyoom.analysis.evidence.attribution import MODEL_STATE, total
from whyoom.analysis.evidence.card_run import Run
from whyoom.analysis.replay.timeline import Process, Request
from whyoom.core import libraries
from whyoom.core.units import format_size

_SPARE = 0.9  # a card that is nearly full fails by fragmentation
_WORKSPACES = ("workspace", "optional")


class _Stretch(NamedTuple):
    rise: int  # the most that is live at once of what the stretch allocates
    kept: int  # of that, at its end
    rows: int | None  # of its largest tensor


@libraries.register("advice")
def unneeded_pass(phase: str) -> tuple[str, str, str] | None:
    if phase != "advantages":
        return None
    remark = " It covers the whole train batch, so minibatch_size does not touch it."
    return "The advantage pass", remark, "whyoom.remedies.rllib.advantages_without_autograd(config)"


@libraries.register("advice")
def off_the_card(workers: list[Process]) -> str | None:
    text = "Keep Ray's sampling actors on the CPU (num_gpus=0; in RLlib, num_gpus_per_env_runner=0)."
    return text if all("default_worker.py" in (worker.command or "") for worker in workers) else None


@libraries.register("advice")
def process_note(run: Run, process: Process) -> str | None:
    """Only the advantage pass or a minibatch is live at the peak, so that alone cannot tell which knob to turn."""
    card = run.index
    advantages = next(iter(process.spans.get("advantages", ())), None)
    update = advantages and run.phases[process].around("update", advantages.start[card])
    if not advantages or not advantages.end or not update:
        return None
    batch = _measure(run, process, update.start[card], advantages.start[card])
    values = _measure(run, process, advantages.start[card], advantages.end[card])
    if not batch.rows:
        return None
    text = (
        f"The learner on GPU {card} keeps its train batch of {batch.rows:,} rows there through each update: "
        f"{format_size(batch.kept)}. On top of that, the advantage pass over all rows takes {format_size(values.rise)}"
        f"{' with autograd on' * _builds_graph(run, process)}, whatever minibatch_size is."
    )
    step = next((span for span in process.spans.get("optimizer", ()) if span.start[card] >= advantages.end[card]), None)
    minibatch = step and _measure(run, process, advantages.end[card], step.start[card], "graph")
    if not minibatch or not minibatch.rows:
        return text
    text += f" After it, a minibatch of {minibatch.rows:,} rows takes {format_size(minibatch.rise)}."
    state = [each for each in run.live_as(*MODEL_STATE, "workspace") if not each.optional]
    model = total(state) + 3 * total(run.live_as("weights"))  # gradients and Adam's state may be yet to come
    # The batch counts twice, for the copy that shuffling makes at the end of each epoch.
    free = run.room - run.uncertainty - run.card.in_use - sum(run.outside.values()) - model - 2 * batch.kept
    largest = int(free * _SPARE * minibatch.rows / minibatch.rise)
    if largest >= batch.rows:
        return f"{text} Any minibatch_size has room."
    return f"{text} There is room for a minibatch_size of about {largest:,}." if largest > 1 else text


def _builds_graph(run: Run, process: Process) -> bool:
    sites = (request.site for request in run.requests if request.process is process)
    return any(site.phase == "advantages" and site.origin == "graph" for site in sites)


def _measure(run: Run, process: Process, start: int, end: int, rows_from: str | None = None) -> _Stretch:
    """`rows_from` is the origin of the tensors whose rows count; by default, any."""
    live: dict[int, int] = {}
    held = rise = largest = 0
    rows = None
    for position, op in enumerate(run.track.ops[start:end], start):
        if op < 0:
            held -= live.pop(~op, 0)
            continue
        request = run.track.slots[op] if position not in run.track.tags else None  # model state is apart
        if isinstance(request, Request) and request.process is process and request.site.origin not in _WORKSPACES:
            live[op] = request.size
            held += request.size
            rise = max(rise, held)
            if rows_from in (None, request.site.origin) and request.size > largest and request.shape:
                largest, rows = request.size, next(iter(request.shape.dims), None)
    return _Stretch(rise, held, rows)
