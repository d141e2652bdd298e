"""Finds, among the blocks at the peak, those that earlier steps left behind or that no backward pass will use."""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

from whyoom.analysis.evidence.attribution import MODEL_STATE, group
from whyoom.analysis.evidence.card_run import Run
from whyoom.analysis.evidence.roles import Live
from whyoom.analysis.replay.timeline import Place, Process, Request
from whyoom.core.capture.events import Holder, OptimizerMade
from whyoom.report import Tensors

_PILE = 4  # steps; up to three may overlap in a healthy loop
_SWELLINGS = 8


class Leftovers(NamedTuple):
    retained: list[Live]  # the graphs of earlier steps
    contained: list[Live]  # kept for their own sake, more with each step
    unneeded: list[Live]  # saved for a backward pass that never comes


_found: WeakKeyDictionary[Run, Leftovers] = WeakKeyDictionary()


def of(run: Run) -> Leftovers:
    if run not in _found:
        _found[run] = _find(run)
    return _found[run]


def ordinary(run: Run, *wanted: str) -> list[Tensors]:
    """As `run.live_as`, less the leftovers and the cache, where they are large enough for a finding of their own."""
    kinds = [*of(run), run.cache.blocks if run.cache else []]
    large = [blocks for blocks in kinds if (sum(each.size for each in blocks) + run.to_come) * 10 >= run.room]
    if not any(large):
        return run.live_as(*wanted)
    explained = {block.born for blocks in large for block in blocks}
    rest = [block for block in run.blocks if block.role in wanted and block.born not in explained]
    return list(group(rest, run.timeline.header.cwd))


def _find(run: Run) -> Leftovers:
    by_place: dict[Place, list[Live]] = defaultdict(list)
    for block in run.blocks:
        if block.role not in (*MODEL_STATE, "workspace") and not (run.cache and run.cache.has(block.request)):
            by_place[block.request.place].append(block)
    growing = {request.place for request in run.forecast.requests} if run.forecast else set()
    piles = {
        key: blocks
        for key, blocks in by_place.items()
        if _swells(run, blocks) or (steps(run, blocks) >= _PILE and (key in growing or not _is_used_up(run, blocks)))
    }
    holders = variables(run)
    direct = {request.place for holder, requests in holders if holder.items != 1 for request in requests}
    in_graph = {key for key, blocks in piles.items() if blocks[0].request.site.origin == "graph"}
    if holders:
        has_graphs = bool(in_graph - direct) and any(holder.nodes for holder, _ in holders)
    else:  # one result of each step may have been detached
        has_graphs = len(in_graph) > 1
    retained = {key for key in piles if has_graphs and (key in in_graph or key not in direct)}
    rest = [block for key, blocks in by_place.items() if key not in piles for block in blocks]
    return Leftovers(
        [block for key in piles if key in retained for block in piles[key]],
        [block for key in piles if key not in retained for block in piles[key]] + _earlier_models(run),
        _unneeded(run, rest),
    )


def _earlier_models(run: Run) -> list[Live]:
    """Weights that were made again and again, with training in between, and the state that came with them.

    Not this: an ensemble, whose members are made together, or a target network and a best copy, which are few.
    """
    state = [block for block in run.blocks if block.role in MODEL_STATE]
    made: dict[Place, dict[int, list[Live]]] = defaultdict(lambda: defaultdict(list))  # by the steps before them
    for block in state:
        if block.role == "weights":
            made[block.request.place][run.phases[block.request.process].begun("optimizer", block.born)].append(block)
    again = [[times[step] for step in sorted(times)] for times in made.values() if len(times) >= _PILE]
    if not again:
        return []
    found = [block for times in again for blocks in times[:-1] for block in blocks]
    latest, sizes = min(block.born for times in again for block in times[-1]), {block.request.size for block in found}
    # Unless the latest has state of its own, these are copies, and the state is that of the one model that is trained.
    if any(block.role == "optimizer" and block.born > latest for block in state):
        found += [b for b in state if b.role != "weights" and b.born < latest and b.request.size in sizes]
    return found


def variables(run: Run) -> list[tuple[Holder, Counter[Request]]]:
    """Those that hold memory, with what they hold."""
    return [each for process in run.processes for each in process.said_of_blocks(Holder)]


def steps(run: Run, blocks: list[Live]) -> int:
    """How many steps made these blocks of one place. A loop inside one forward pass is one step."""
    request = blocks[0].request
    phases = run.phases[request.process]
    if request.site.phase == "optimizer" or _is_one_for_each_weight(run, blocks):
        return len({phases.begun("optimizer", block.born) for block in blocks})
    if request.site.module is None or "forward" not in request.process.spans:
        return len(blocks)
    return len({phases.begun("forward", block.born) for block in blocks})


def _is_one_for_each_weight(run: Run, blocks: list[Live]) -> bool:
    """As in an average of the weights, or a norm of the gradients."""
    sizes = Counter(block.request.size for block in blocks)
    return len(sizes) > 1 and sizes <= Counter(block.request.size for block in run.blocks if block.role == "weights")


def _is_used_up(run: Run, blocks: list[Live]) -> bool:
    """Whether it was gathered for an update: a rollout, a data set, or a sequence to backpropagate through."""
    request = blocks[0].request
    phases, died = run.phases[request.process], sorted(block.died for block in blocks)[len(blocks) // 2]
    if phases.around("backward", died) or request.site.phase == "backward":
        return True
    if request.site.phase == "evaluation" and request.site.origin == "graph":
        return False
    passes = {phases.begun("backward", block.born) for block in blocks}
    if len(passes) >= _PILE:
        return False
    return phases.begun("backward", died) > max(passes) or (died >= run.track.end and _may_yet_train(run, request))


def _may_yet_train(run: Run, request: Request) -> bool:
    """The run broke off, perhaps in the middle of a training step."""
    outcome = run.timeline.outcome
    finished = outcome is not None and outcome.reason == "exited" and not outcome.status
    process = request.process
    trains = "backward" in process.spans or bool(process.said(OptimizerMade))
    return trains and not finished and request.site.origin == "graph" and request.site.phase != "evaluation"


def _swells(run: Run, blocks: list[Live]) -> bool:
    """As in `everything = torch.cat([everything, new])`."""
    first = blocks[0].request
    if first.site.op != "cat" or first.site.module is not None or len(blocks) < 2:
        return False
    sizes = [request.size for request in run.requests if request.place == first.place]
    return len(sizes) >= _SWELLINGS and all(later >= earlier for earlier, later in pairwise(sizes))


def _unneeded(run: Run, blocks: list[Live]) -> list[Live]:
    """Results that outlast their forward pass, in a pass that no backward pass meets."""
    by_pass: dict[tuple[Process, int], list[Live]] = defaultdict(list)
    for block in blocks:
        request = block.request
        if request.site.origin == "graph":
            by_pass[request.process, run.phases[request.process].begun("forward", block.born)].append(block)
    found = []
    for (process, number), made in by_pass.items():
        if not any(_meets_backward(run, block) for block in made):
            span = process.spans["forward"][number - 1] if number else None
            end = span.end[run.index] if span and span.end else 0
            saved = [block for block in made if block.died >= end]
            if len(saved) > 2 and (span or "backward" not in process.spans or made[0].request.site.phase != "update"):
                found += saved
    return found


def _meets_backward(run: Run, block: Live) -> bool:
    phases = run.phases[block.request.process]
    if phases.around("backward", block.died) or phases.around("backward", block.born):
        return True
    if block.request.site.phase == "evaluation":  # its last loss may linger into the next training step
        return False
    lives_through = phases.begun("backward", block.died) > phases.begun("backward", block.born)
    return lives_through or (block.died >= run.track.end and _may_yet_train(run, block.request))
