"""What each block that is live at a moment is for, judged by its tag, its origin and its lifetime."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from whyoom.analysis.replay.phases import Phases
from whyoom.analysis.replay.timeline import Process, Request, Track
from whyoom.core.capture.events import Site
from whyoom.report import Role

# One batch may serve an actor, a critic and a temperature, each with a backward pass of its own.
_PASSES_PER_BATCH = 3
_GATHERED = 8


class Live(NamedTuple):
    request: Request
    size: int  # as the allocator counts it
    role: Role
    parameter: str | None
    born: int
    died: int  # the track's end, or later, if it was never freed


def live_at(track: Track, position: int, sizes: dict[int, int], phases: dict[Process, Phases]) -> list[Live]:
    """The blocks that are live just after the op at `position`. `sizes` has the size of each slot's block then."""
    ops, after = track.ops, position + 1
    latest = dict(zip(ops[:after], range(after), strict=True))
    soonest = dict(zip(reversed(ops[after:]), reversed(range(after, len(ops))), strict=True))
    filled = [slot for slot, size in sizes.items() if size and latest[slot] > latest.get(~slot, -1)]
    lives = [(slot, sizes[slot], latest[slot], soonest.get(~slot, len(ops))) for slot in filled]
    return _with_reused_batch(judged(track, lives, phases))


def judged(track: Track, lives: Sequence[Sequence[int]], phases: dict[Process, Phases]) -> list[Live]:
    """Each life is a block's slot, size, birth and death."""
    births = _find_births(track, [life[0] for life in lives])
    with_model = {process for process in phases if any(_of_a_model(site) for site in process.sites.values())}
    blocks = []
    for slot, size, born, died in lives:
        request = track.slots[slot]
        assert isinstance(request, Request)
        tag = track.tags.get(born)
        role = tag.role if tag else _judge_role(request, born, died, births[request], phases[request.process])
        if role == "batch" and request.site.origin == "factory" and request.process not in with_model:
            role = "temporaries"  # there is nothing for it to feed
        blocks.append(Live(request, size, role, tag and tag.name, born, died))
    return _with_loose_gradients(blocks)


def _of_a_model(site: Site) -> bool:
    return site.module is not None or site.origin == "graph"


def _with_loose_gradients(blocks: list[Live]) -> list[Live]:
    """A gradient that is about to be added to an earlier one never gets a tag, but it has its weight's shape."""

    def key(module: str | None, block: Live) -> object:
        shape = block.request.shape
        return block.request.process, module, shape and tuple(sorted(shape.dims))  # it may be transposed

    weights = {
        key(block.parameter.rpartition(".")[0], block)
        for block in blocks
        if block.role == "weights" and block.parameter
    }
    return [
        block._replace(role="gradients")
        if block.role == "activations"
        and block.request.site.origin == "backward"
        and key(block.request.site.module, block) in weights
        else block
        for block in blocks
    ]


def _with_reused_batch(blocks: list[Live]) -> list[Live]:
    """An input that is made once and used in every step is still the batch: the layers' results have its rows."""

    def rows(block: Live) -> int | None:
        shape = block.request.shape
        return shape.dims[0] if shape and len(shape.dims) > 1 else None

    made = [block for block in blocks if block.role == "activations" and block.request.site.module is not None]
    batch = rows(max(made, key=lambda block: block.size)) if made else None
    if not batch or any(block.role == "batch" and rows(block) == batch for block in blocks):
        return blocks
    return [
        block._replace(role="batch")
        if block.role == "resident" and rows(block) == batch and block.request.slots == 1
        else block
        for block in blocks
    ]


def _find_births(track: Track, slots: list[int]) -> dict[object, list[int]]:
    """Every position at which the requests in these slots were made."""
    wanted = {track.slots[slot] for slot in slots}
    births: dict[object, list[int]] = defaultdict(list)
    lists = {
        slot: births[held] for slot, held in enumerate(track.slots) if isinstance(held, Request) and held in wanted
    }
    for position, op in enumerate(track.ops):
        if op in lists:
            lists[op].append(position)
    return births


def _judge_role(request: Request, born: int, died: int, births: list[int], phases: Phases) -> Role:
    site, end = request.site, request.track.end
    if site.origin in ("workspace", "optional"):
        return "workspace"
    if site.origin == "scratch":
        return "temporaries"
    if site.phase == "optimizer" and site.origin not in ("graph", "backward"):
        step = phases.around("optimizer", born)
        outlives = step is not None and step.end is not None and died > step.end[request.track.index]
        return "optimizer" if outlives and site.origin == "factory" else "temporaries"
    if site.origin in ("graph", "backward") or site.phase == "backward":
        return "activations"
    passes = phases.begun("backward", died) - phases.begun("backward", born)
    if passes <= _PASSES_PER_BATCH and site.origin != "upload" and phases.around("backward", died):
        return "activations"
    # Made afresh for each step, rather than once?
    renewed = len(births) > request.slots or phases.begun("backward", births[0]) < phases.begun("backward", births[-1])
    younger = bisect_left(births, died) - bisect_left(births, born) - 1
    piles_up = younger > _PASSES_PER_BATCH and (passes > 1 or died >= end)
    if passes > _PASSES_PER_BATCH or (passes > 1 and not renewed) or (piles_up and site.module is None):
        return "resident"
    # One result of each forward pass, as when predictions are gathered in a list.
    first, last = (born, died) if renewed else (births[0], births[-1])
    if request.slots >= _GATHERED and phases.begun("forward", last) - phases.begun("forward", first) >= _GATHERED:
        return "resident"
    if site.module is not None and site.origin != "upload":
        return "activations"
    if not renewed and min(died, end) - born > end / 2 and not phases.around("update", born):
        return "resident"
    return "batch" if site.origin in ("upload", "factory") or passes else "temporaries"
