"""Memory that nothing needs: graphs and tensors that each step leaves behind, and graphs that are never used."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from whyoom.analysis.advice import by_library
from whyoom.analysis.causes import Claim, Standing, is_large
from whyoom.analysis.causes.runs import bulk, run_rule
from whyoom.analysis.evidence import attribution, leftovers
from whyoom.analysis.evidence.card_run import Run
from whyoom.analysis.evidence.roles import Live
from whyoom.analysis.replay.forecast import Forecast
from whyoom.analysis.replay.timeline import Place
from whyoom.core.capture.events import Holder
from whyoom.core.changes import Change
from whyoom.core.units import format_size
from whyoom.report import Advice, Finding, Growth, Tensors

_COMPREHENSION = re.compile(r"^([\w.]+) = [\[{].* for ")
_NO_GRAD = "with torch.no_grad():"
_NOT_THE_CACHE = ("torch.cuda.empty_cache()",)


@run_rule
def retained_graph(run: Run) -> Iterator[Claim]:
    """A tensor kept from step to step holds its whole autograd graph.

    Not this: a loop that backpropagates through several steps on purpose, whose graph a backward pass uses up.
    """
    blocks = leftovers.of(run).retained
    if not _worth_saying(run, blocks):
        return
    named = [holder for holder, _ in leftovers.variables(run) if holder.nodes]
    holder = max(named, key=lambda each: (each.items != 1, each.nodes), default=None)
    growth = _growth(run, blocks, holder)
    who = f"`{growth.variable}` keeps" if growth.variable else "The script keeps"
    summary = (
        f"{who} a tensor from each step, and with it that step's whole autograd graph: {_pace(run, blocks, growth)}"
    )
    advice = [
        Advice(
            text=f"Keep the value without its graph: .item() for a number, or .detach(){_into(growth)}.",
            changes_results=False,
        )
    ]
    evaluates = _largest_pile(blocks)[0].request.site.phase == "evaluation" if blocks else False
    if evaluates or not _trains(run):
        change = Change("no_grad:evaluation", "1") if evaluates else None
        advice.append(
            Advice(text="Run this loop without autograd.", code=_NO_GRAD, changes_results=False, change=change)
        )
    yield _claim(run, "retained-graph", blocks, summary, advice, growth)


@run_rule
def growing_container(run: Run) -> Iterator[Claim]:
    """A list, deque or buffer gains device tensors in every step.

    Not this: a rollout or a data set that is gathered and then trained on, which is resident data.
    """
    blocks = leftovers.of(run).contained
    if not _worth_saying(run, blocks):
        return
    sizes: Counter[Place] = Counter()
    for block in blocks:
        sizes[block.request.place] += block.size
    held = [
        (holder, size)
        for holder, requests in reversed(leftovers.variables(run))
        if (size := sum(sizes[place] for place in {request.place for request in requests}))
    ]
    growth = _growth(run, blocks, max(held, key=lambda pair: (pair[0].items != 1, pair[1]))[0] if held else None)
    who = f"`{growth.variable}`" if growth.variable else "Something in the script"
    summary = f"{who} keeps gaining GPU tensors: {_pace(run, blocks, growth)}"
    advice = [
        Advice(
            text=f"Keep them in host memory: call .cpu(){_into(growth)}, and move only a batch at a time to the GPU.",
            changes_results=False,
            results_checked=False,  # what reads them may need them on the card
        ),
        Advice(
            text="Lower its capacity." if growth.levels_off else "Keep fewer of them, as in a deque with a maxlen.",
            changes_results=True,
        ),
    ]
    if attribution.mostly(
        live := _grouped(run, blocks), (each for each in live if each.role in attribution.MODEL_STATE)
    ):
        summary = f"Models from earlier in the run stay on the GPU: {format_size(_size(run, blocks))} in all."
        text = "Move each finished model to the CPU, or save it, and drop it and its optimizer."
        advice = [Advice(text=text, changes_results=False)]
    elif known := gathered(live):
        summary, advice = f"{known[0]}: {_pace(run, blocks, growth)}", known[1]
    yield _claim(run, "growing-container", blocks, summary, advice, growth)


@by_library
def gathered(live: list[Tensors]) -> tuple[str, list[Advice]] | None:
    """Who gathers these tensors, and what to do about it."""
    return None


@by_library
def unneeded_pass(phase: str) -> tuple[str, str, str]:
    """Its name, a remark, and the code that turns autograd off there."""
    if phase == "evaluation":
        return "Evaluation", " model.eval() does not turn autograd off.", _NO_GRAD
    return "A forward pass", "", _NO_GRAD


@run_rule
def unneeded_autograd(run: Run) -> Iterator[Claim]:
    """A graph is built and never used for backward."""
    blocks = leftovers.of(run).unneeded
    if not _worth_saying(run, blocks):
        return
    phase = Counter(block.request.site.phase for block in blocks).most_common(1)[0][0]
    saved = format_size(_size(run, blocks))
    what, remark, code = unneeded_pass(phase)
    summary = f"{what} runs with autograd on, and saves {saved} for a backward pass that never comes.{remark}"
    change = Change(f"no_grad:{phase}", "1") if phase in ("evaluation", "rollout", "advantages") else None
    advice = Advice(text="Run this pass without autograd.", code=code, changes_results=False, change=change)
    yield _claim(run, "unneeded-autograd", blocks, summary, [advice], None)


def _grouped(run: Run, blocks: list[Live]) -> list[Tensors]:
    return list(attribution.group(blocks, run.timeline.header.cwd))


def _trains(run: Run) -> bool:
    return any("backward" in process.spans for process in run.processes)


def _into(growth: Growth) -> str:
    return f" before it goes into `{growth.variable}`" if growth.variable else " before it is stored"


def _forecast(run: Run, blocks: list[Live]) -> Forecast | None:
    """The run's, if it is of these blocks."""
    found, left = run.forecast, leftovers.of(run)
    if found is None or blocks is left.unneeded:
        return None
    of_graphs = found.request is not None and any(block.request.place == found.request.place for block in left.retained)
    return found if of_graphs == (blocks is left.retained) else None


def _size(run: Run, blocks: list[Live]) -> int:
    forecast = _forecast(run, blocks)
    return sum(block.size for block in blocks) + (forecast.tensors if forecast else 0)


def _worth_saying(run: Run, blocks: list[Live]) -> bool:
    return run.in_trouble and is_large(run, _size(run, blocks))


def _largest_pile(blocks: list[Live]) -> list[Live]:
    piles: dict[Place, list[Live]] = defaultdict(list)
    for block in blocks:
        piles[block.request.place].append(block)
    return max(piles.values(), key=lambda pile: sum(block.size for block in pile))


def _growth(run: Run, blocks: list[Live], holder: Holder | None) -> Growth:
    name = holder.name if holder else None
    if name is None and blocks:  # a comprehension's list has no name until it is whole
        name = next(iter(_COMPREHENSION.findall(_largest_pile(blocks)[0].request.site.source or "")), None)
    if forecast := _forecast(run, blocks):
        return Growth(
            variable=forecast.variable or name,
            bytes_per_step=forecast.bytes_per_step,
            levels_off=forecast.full_at_step is not None,
            full_at_step=forecast.full_at_step,
        )
    pile, capacity = _largest_pile(blocks), holder.capacity if holder else None
    countless = len(pile) < 3 or pile[0].request.site.op == "cat"  # one tensor that is made ever larger
    return Growth(
        variable=name,
        bytes_per_step=None if countless else _size(run, blocks) // _steps(run, blocks),
        levels_off=capacity is not None if holder else None,
        full_at_step=capacity,
    )


def _steps(run: Run, blocks: list[Live]) -> int:
    """One line may make several of a step's tensors, so shapes count apart when they are few."""
    pile = _largest_pile(blocks)
    counts = Counter(block.request for block in pile)
    steps = leftovers.steps(run, pile)
    return min(steps, *counts.values()) if len(counts) ** 2 < len(pile) else steps


def _pace(run: Run, blocks: list[Live], growth: Growth) -> str:
    rate = f"{format_size(growth.bytes_per_step)} a step, " if growth.bytes_per_step else ""
    size, forecast = format_size(_size(run, blocks)), _forecast(run, blocks)
    if forecast and forecast.horizon:
        return f"{rate}without end."
    seen = _steps(run, blocks) if forecast is None else 0
    if growth.full_at_step and (seen >= growth.full_at_step or (forecast and forecast.fills)):
        return f"{rate}levelling off at {size} when it is full, at step {growth.full_at_step:,}."
    return f"{rate}{size} in all."


def _claim(
    run: Run, cause: str, blocks: list[Live], summary: str, advice: list[Advice], growth: Growth | None
) -> Claim:
    size, forecast = _size(run, blocks), _forecast(run, blocks)
    finding = bulk.claim(run, cause, _grouped(run, blocks), summary, advice).finding
    if finding.where is None and forecast and forecast.request:
        finding = replace(finding, where=run.where(forecast.request.site))
    # Kinds of waste often come together, and the largest then stands for all.
    together = size == max(_size(run, each) for each in leftovers.of(run))
    mends = _fits_without(run, [blocks]) or (together and _fits_without(run, list(leftovers.of(run))))
    finding = replace(finding, bytes=size, growth=growth, cannot_help=_NOT_THE_CACHE)
    return Claim(Standing.WASTE if mends else Standing.FURTHER, finding)


@run_rule
def fails_elsewhere_too(run: Run) -> Iterator[Claim]:
    """Waste makes the peak, but hides another that is too high as well, and has to be told of."""
    large = [blocks for blocks in leftovers.of(run) if _worth_saying(run, blocks)]
    if not large or not run.failure or _fits_without(run, large):
        return
    places = {block.request.place for blocks in large for block in blocks}
    rest = run.live_bytes - sum(block.size for blocks in large for block in blocks)
    if (peak := run.peak_without(places)) > 2 * rest:
        where = run.where(run.failure.site)
        summary = f"Apart from the waste below, another part of the job holds {format_size(peak)}, which does not fit."
        advice = Advice(text="Mend the waste and run again, to see what that part holds.", changes_results=False)
        finding = Finding(
            cause="live-tensors", bytes=peak, where=where, summary=summary, advice=(advice,), basis=run.basis
        )
        yield Claim(Standing.BULK, finding)


def _fits_without(run: Run, kinds: list[list[Live]]) -> bool:
    gone = [block for blocks in kinds for block in blocks]
    # A pass without autograd still holds a layer's input and its output.
    passing = 2 * max((block.size for block in leftovers.of(run).unneeded), default=0)
    peak = run.peak_without({block.request.place for block in gone})
    if any(blocks is leftovers.of(run).unneeded for blocks in kinds):
        peak = max(peak, run.live_bytes - sum(block.size for block in gone) + passing)
    if run.forecast and not any(_forecast(run, blocks) for blocks in kinds):
        peak += run.forecast.extra
    # Other programs are waste too, and again the larger stands for both.
    others = run.card.in_use if run.card.in_use >= sum(_size(run, blocks) for blocks in kinds) else 0
    return peak + sum(run.outside.values()) + others <= run.room
