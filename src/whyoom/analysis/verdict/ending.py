"""How the job ended, and what that leaves unseen."""

import signal
from collections.abc import Iterator
from dataclasses import replace

from whyoom.analysis.evidence.attribution import relative
from whyoom.analysis.replay.phases import Phases
from whyoom.analysis.replay.timeline import Process, Refusal, Timeline
from whyoom.analysis.verdict import skipped
from whyoom.core import targets
from whyoom.core.capture.events import Blocked, Crashed, Forced
from whyoom.report import Doubt, Ending, Refused

_MESSAGE_LENGTH = 160
UNUSED = (
    'The script ran without using the GPU. If it should, check that it moves its model to "cuda", '
    "and that these arguments make it train."
)
_OUR_DOING = " whyoom had skipped iterations or forced a branch, which may be why."
_WITHOUT_US = "--full runs every step, and shows whether the job fails by itself."
_MEND = "Mend what made it fail, and run it again."
_UNFINISHED = {
    "cut-short": ("The capture stops before the job's end", "Make a new capture."),
    "interrupted": ("The run was interrupted", "Let it run to its end."),
    "timed-out": ("The run reached its time limit", "Give it longer, with --max-time."),
}


def how(timeline: Timeline) -> Ending:
    outcome = timeline.outcome
    if outcome is None:
        return "cut-short"
    if outcome.reason == "interrupted" or outcome.reason == "timed-out":
        return outcome.reason
    if _status(timeline) or _crashed(timeline):
        return "crashed"
    return "stopped" if outcome.reason == "stopped" or skipped.any_cut(timeline) else "finished"


def doubts(timeline: Timeline) -> Iterator[Doubt]:
    ended, status, simulated = how(timeline), _status(timeline), timeline.header.source == "simulate"
    process, why = _crashed(timeline), _OUR_DOING * bool(skipped.any_cut(timeline) or timeline.said(Forced))
    settled_by = _WITHOUT_US if why else _MEND
    if ended in _UNFINISHED:
        text, settled_by = _UNFINISHED[ended]
        yield Doubt(kind=ended, text=f"{text}, so more memory may be needed later.", next=settled_by)
    elif fatal_refusals(timeline) and (process is None or _ran_out(process)):
        go_on = "Without --raise-oom, a simulation" if simulated else "`whyoom simulate`"
        settled_by = f"{go_on} goes on to find the whole need."
        yield Doubt(kind="ended-at-failure", text=f"The run ended at the failure. {settled_by}", next=settled_by)
    elif process:
        assert process.crash
        where = process.crash.where and relative(process.crash.where, timeline.header.cwd)
        text = _crash("The script" if status else f"Process {process.pid}", where, process.crash)
        yield Doubt(
            kind="crash", where=where, text=text.removesuffix(".") + "." + why if why else text, next=settled_by
        )
    elif status:
        text = f"The script {_exit(status)}, so more memory may be needed later.{why}"
        yield Doubt(kind="crash", text=text, next=settled_by)


def blamed(timeline: Timeline, found: list[Doubt]) -> Iterator[Doubt]:
    """A failure that follows a refusal, or comes from a tracker that is switched off, is not the job's to mend."""
    kept, switched = kept_from(timeline), next((doubt for doubt in found if doubt.kind == "switched-off"), None)
    for doubt in found:
        if doubt.kind == "crash" and kept:
            text = f"whyoom kept the job from {', '.join(kept)}. {doubt.text}"
            yield replace(doubt, kind="refused", text=text, next=f"If it may reach that, give {targets.options(kept)}.")
        elif doubt.kind == "crash" and switched:
            yield replace(switched, where=doubt.where, text=f"{switched.text} {doubt.text}")
        elif doubt.kind != "switched-off":
            yield doubt


def refused(timeline: Timeline) -> tuple[Refused, ...]:
    places = {each.target: each.where for each in timeline.said(Blocked)}
    cwd = timeline.header.cwd
    return tuple(Refused(target=target, where=where and relative(where, cwd)) for target, where in places.items())


def kept_from(timeline: Timeline) -> list[str]:
    """The refusals that may matter to the job."""
    return [each.target for each in refused(timeline) if not targets.is_incidental(each.target)]


def _status(timeline: Timeline) -> int:
    """The script's exit status, unless it was whyoom that ended it."""
    outcome = timeline.outcome
    return (outcome.status or 0) if outcome and outcome.reason == "exited" else 0


def _crashed(timeline: Timeline) -> Process | None:
    """The first. A helper that never touched the GPU may fail with no harm done."""
    crashed = [process for process in timeline.processes if process.crash and (_status(timeline) or process.cards)]
    return min(crashed, key=lambda process: process.crash.time if process.crash else 0, default=None)


def fatal_refusals(timeline: Timeline) -> list[Refusal]:
    """On each card, the first refusal that its process did not get over."""
    fatal = []
    for track in timeline.tracks:
        last = {refusal.request.process: refusal for refusal in track.refusals}
        deadly = [refusal for refusal in last.values() if _died_of(refusal, bool(_status(timeline)))]
        fatal += sorted(deadly, key=lambda refusal: refusal.position)[:1]
    return fatal


def _died_of(refusal: Refusal, job_failed: bool) -> bool:
    process, track = refusal.request.process, refusal.request.track
    passes = len(process.spans.get("backward", ()))
    trained_on = passes > Phases(process, track.index).begun("backward", refusal.position)
    return _ran_out(process) or ((job_failed or process.crash is not None) and not trained_on)


def _ran_out(process: Process) -> bool:
    crash = process.crash
    return crash is not None and ("OutOfMemory" in crash.type or "out of memory" in crash.message)


def _crash(who: str, where: str | None, crash: Crashed) -> str:
    message = crash.message.strip().partition("\n")[0]
    if len(message) > _MESSAGE_LENGTH:
        message = message[:_MESSAGE_LENGTH] + "..."
    return f"{who} crashed{f' at {where}' if where else ''} with {crash.type}{': ' if message else ''}{message}"


def _exit(status: int) -> str:
    if status > 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"
