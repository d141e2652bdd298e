"""Says what fills host memory, and when it would run out."""

from whyoom.analysis.host_memory import advice
from whyoom.analysis.host_memory.use import Growth, Line, Use
from whyoom.core.units import GIB, format_size
from whyoom.report import Finding, Oom

HORIZON = 1_000_000  # steps, for growth with no known end

_SIZEABLE_GROWTH = 4 * GIB


def failure(use: Use, capacity: int) -> Oom:
    main = _main_line(use)
    forecast = use.reached <= capacity
    return Oom(
        device="host",
        capacity=capacity,
        allocated=None if forecast else use.reached,
        where=main.where if main else None,
        forecast=forecast,
        when=_when(use, capacity) if forecast else "for lack of host memory",
    )


def shortage(use: Use, room: int, limit: str) -> Finding:
    """`limit` words the capacity, and `room` is the part of it that advice may use."""
    main = _main_line(use)
    opening = f"The job needs {format_size(use.need)} of host memory, {limit}."
    if main is None:
        who = f"Its {use.processes} processes hold most of it" if use.processes > 1 else "Most of it is"
        summary = f"{opening} {who} in libraries, Python objects and arrays that could not be traced to a line."
        offered = advice.for_processes(use.processes)
        return Finding(
            cause="host-ram", bytes=use.need, device="host", summary=summary, advice=tuple(offered), basis="measured"
        )
    held = sum(line.bytes for line in use.lines if line is main or (main.name and line.name == main.name))
    share = min(1.0, max(0.0, (room - (use.need - held)) / held))
    if growth := _growth_of(use, main):
        detail, offered = _grows(growth), advice.for_growth(growth, share, use.packages)
    elif main.name == advice.WEIGHTS:
        detail, offered = _holds(main, held), advice.for_weights()
    else:
        detail, offered = _holds(main, held), advice.for_line(main, share)
    if len(main.pids) > 1:
        offered += advice.for_processes(use.processes)
    summary = f"{opening} {detail}"
    return Finding(
        cause="host-ram", bytes=held, device="host", where=main.where, summary=summary, advice=tuple(offered)
    )


def growing(use: Use, capacity: int | None, told: Finding | None) -> list[Finding]:
    """Holders that deserve a finding even where they fit, apart from the one that `told` is about."""
    main = _main_line(use) if told else None
    return [
        Finding(
            cause="host-ram",
            bytes=growth.final or growth.now,
            device="host",
            where=growth.where,
            summary=_grows(growth) + _passes(use, growth, capacity),
            advice=tuple(advice.for_growth(growth, 1, use.packages)),
        )
        for growth in use.growths
        if ((growth.final or 0) >= _SIZEABLE_GROWTH or outgrows(use, growth, capacity))
        and growth is not (main and _growth_of(use, main))
    ]


def outgrows(use: Use, growth: Growth, capacity: int | None) -> bool:
    """Whether growth with no known end passes the capacity within the horizon."""
    return growth.final is None and capacity is not None and use.need + HORIZON * growth.per_step > capacity


def _passes(use: Use, growth: Growth, capacity: int | None) -> str:
    if capacity is None or use.need >= capacity or not outgrows(use, growth, capacity):
        return ""
    return (
        f" It passes {format_size(capacity)} after about {_about((capacity - use.need) / growth.per_step)} more steps."
    )


def _main_line(use: Use) -> Line | None:
    rest = use.need - sum(line.bytes for line in use.lines)
    return use.lines[0] if use.lines and 2 * use.lines[0].bytes >= rest else None


def _growth_of(use: Use, line: Line) -> Growth | None:
    return next((each for each in use.growths if (each.where, f"`{each.holder}`") == (line.where, line.name)), None)


def _grows(growth: Growth) -> str:
    place = f" ({growth.where})" if growth.where else ""
    text = f"`{growth.holder}`{place} gains {format_size(growth.per_step)} of host memory a step"
    if growth.final is None:
        return f"{text}, with no end in sight; the horizon used is {HORIZON:,} steps."
    return f"{text}, and holds {format_size(growth.final)} {'when full' if growth.levels_off else 'by the end'}."


def _holds(line: Line, held: int) -> str:
    place = line.where or line.library or "one line"
    subject = line.name[0].upper() + line.name[1:] if line.name else f"What {place} allocates"
    text = f"{subject} {'take' if line.name == advice.WEIGHTS else 'takes'} {format_size(held)}"
    if len(line.pids) > 1:
        text += f" over {len(line.pids)} processes"
    if line.name == advice.ROLLOUT and held > line.bytes:
        return text + ", counting the copy that each update begins with."
    if line.name != advice.ROLLOUT and 2 * line.unfilled > line.bytes:
        return text + " once full. It takes RAM only as it is written to, so a short run shows little of it."
    return text + "."


def _when(use: Use, capacity: int) -> str:
    main = _main_line(use)
    if main is None:
        return "in host memory, once its buffers fill"
    if growth := _growth_of(use, main):
        steps = max(0, capacity - (use.need - main.bytes)) / max(growth.per_step, 1)
        return f"in host memory after about {_about(steps)} steps, as {main.name} grows"
    filling = sum(line.bytes for line in use.lines if line is main or 2 * line.unfilled > line.bytes)
    part = max(0, capacity - (use.need - filling)) / filling
    held = advice.steps_held(main)
    after = f" after about {_about(held * part)} environment steps," if held else ""
    return f"in host memory{after} when {main.name or 'its largest array'} is {part:.0%} full"


def _about(count: float) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"
