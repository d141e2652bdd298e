"""Reads what version 1 of the capture says of loops, which were then ended once their memory had settled."""

import math
from collections.abc import Iterator
from typing import Any

from whyoom.analysis.evidence.attribution import relative
from whyoom.analysis.replay.timeline import Process, Timeline
from whyoom.core.units import format_size

_ARMS_NAMED = 4
_FULL = "--full runs every step."


def _facts(timeline: Timeline, kind: str) -> list[dict[str, Any]]:
    found = [fact for process in timeline.processes for fact in process.facts if fact.kind == kind]
    return [fact.data for fact in sorted(found, key=lambda fact: fact.time)]


def shorten(timeline: Timeline, where: object) -> str:
    return relative(str(where), timeline.header.cwd)


def any_cut(timeline: Timeline) -> bool:
    return bool(_facts(timeline, "cut"))


def larger_batch(processes: list[Process]) -> int:
    """Bytes by which a skipped step of another shape may pass the peak."""
    sizes = (fact.data.get("may_add") for process in processes for fact in process.facts if fact.kind == "cut")
    return max((size for size in sizes if type(size) is int and size > 0), default=0)


def forecast_error(processes: list[Process]) -> int:
    """Two standard errors of growth that differs from step to step."""
    sizes = (fact.data.get("spread") for process in processes for fact in process.facts if fact.kind == "cut")
    return 2 * max((size for size in sizes if type(size) is int and size > 0), default=0)


def _unreached(timeline: Timeline) -> dict[str, bool]:
    """Lines of the user's loops that never ran, and whether they use the GPU."""
    found = {}
    for process in timeline.processes:
        latest: dict[str, Any] = next((fact.data for fact in reversed(process.facts) if fact.kind == "unreached"), {})
        for arm in latest.get("arms") or ():
            match arm:
                case [file, first, last, gpu]:
                    found[f"{shorten(timeline, file)}:{first}" + f"-{last}" * (last != first)] = bool(gpu)
    return found


def doubt(timeline: Timeline) -> str | None:
    """Why "fits" cannot be said."""
    for stop in _facts(timeline, "stop"):
        if stop.get("stalled"):
            return f"The job stood still after whyoom had ended a loop early, so it was stopped. {_FULL}"
        if stop.get("gpu_work_at"):
            place = shorten(timeline, stop["gpu_work_at"])
            return f"What ran fits, but the job was stopped before {place}, which uses the GPU. {_FULL}"
        if stop.get("never_updated"):
            return f"The job was stopped before its first update, which may need more. {_FULL}"
    for cut in _facts(timeline, "cut"):
        if cut.get("is_sweep"):
            place = shorten(timeline, cut.get("where"))
            return f"What ran fits, but the loop at {place} trains a new model in each step, and not all ran. {_FULL}"
    for left_early in _facts(timeline, "left-early"):
        if left_early.get("before"):
            place = shorten(timeline, left_early["before"])
            return (
                f"What ran fits, but the script left its loop early, before the step at which {place} changes course."
            )
    if places := [place for place, gpu in _unreached(timeline).items() if gpu]:
        return f"What ran fits, but {', '.join(places[:_ARMS_NAMED])} never ran, and uses the GPU. {_FULL}"
    return None


def notes(timeline: Timeline, stopped: bool) -> Iterator[str]:
    cuts = _facts(timeline, "cut")
    if cuts:
        firsts = {str(each.get("where")): each for each in reversed(cuts)}
        cut = max(firsts.values(), key=lambda each: left if type(left := each.get("steps_left")) is int else math.inf)
        step, left = cut.get("step"), cut.get("steps_left")
        after = f" after {step:,}" if type(step) is int else " after some"
        after += f" of its {step + left:,} steps" if type(step) is type(left) is int else " steps"
        others = len(firsts) - 1
        also = f" (and {others} other{'s' * (others > 1)})" if others else ""
        rest = "What follows it was not run." if stopped else "The script then went on."
        place = shorten(timeline, cut.get("where"))
        yield f"Ended the loop at {place}{after}{also}, once memory had settled. {rest} {_FULL}"
    elif stopped:
        yield "Stopped once memory use repeated; --full runs to the end."
    for left_early in _facts(timeline, "left-early")[:1]:
        yield (
            f"The script itself left the loop at {shorten(timeline, left_early.get('where'))} early. If it went by a "
            "simulated loss or score, the real job goes on, and what its later steps do was not seen."
        )
    if any(cut.get("ragged") for cut in cuts):
        size = larger_batch(timeline.processes)
        more = f", perhaps by {format_size(size)}" if size else ""
        yield f"Shapes vary from step to step, so one that was skipped may need more than any that was seen{more}."
    for undrawn in _facts(timeline, "undrawn")[:1]:
        place = shorten(timeline, undrawn.get("where"))
        yield f"The generator at {place} was not drawn to its end, so a later item may be larger."
    if any(cut.get("gathers") for cut in cuts):
        yield "A loop that gathers results was ended early, so later code saw fewer of them than it will."
    if places := [place for place, gpu in _unreached(timeline).items() if not gpu]:
        yield f"Not reached: {', '.join(places[:_ARMS_NAMED])}{', ...' if places[_ARMS_NAMED:] else '.'}"
