"""From text to the failures in it: `excerpts` narrows a log down, `lines` cleans it, and `wordings` reads it."""

import dataclasses
import io
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from whyoom.core.inputs import Input
from whyoom.importers.logs import excerpts, lines, surroundings, tracebacks, wordings
from whyoom.importers.logs.failure import STOPS, Failure, Frame

__all__ = ["Failure", "Log", "read", "read_text"]

_TOGETHER = 300  # lines; ranks that fail at once print their tracebacks within this of each other


class Log(NamedTuple):
    failures: list[Failure]  # those that ended the job, one for each card, the first first
    earlier: bool  # whether there are others, long before
    excerpted: bool  # whether only parts of it were read closely


def read(source: Input) -> Log:
    parts, whole = excerpts.around_failures(source)
    found: list[tuple[int, Failure]] = []
    start = 0
    for part in parts:
        streams = lines.by_writer(part)
        found += [(start + number, failure) for stream in streams for number, failure in _failures(stream)]
        start += max((stream[-1].number for stream in streams), default=0) + _TOGETHER + 1
    found.sort(key=lambda each: each[0])
    failures, earlier = _last_together(_less_kills_by_a_stop(found))
    return Log(surroundings.with_the_jobs_setting(failures, parts), earlier, excerpted=not whole)


def read_text(text: str) -> Log:
    return read(Input(io.BytesIO(text.encode(errors="replace")), "The text"))


def _failures(stream: list[lines.Line]) -> Iterator[tuple[int, Failure]]:
    """Of one writer, each with its line's number and its traceback."""
    texts = [line.text for line in stream]
    previous = 0
    frames: tuple[Frame, ...] = ()
    found = list(wordings.failures(texts))
    ends = [*(index for index, _ in found[1:]), len(texts)]
    for (index, failure), end in zip(found, ends, strict=False):
        if index > previous:  # two on one line share a traceback
            frames, previous = tracebacks.frames(texts[previous:index]), index
        rank = stream[index].rank
        failure = dataclasses.replace(failure, frames=frames, ranks=() if rank is None else (rank,))
        if meant := surroundings.read(failure, texts, index, end):
            yield stream[index].number, meant


def _less_kills_by_a_stop(found: list[tuple[int, Failure]]) -> list[tuple[int, Failure]]:
    """A scheduler that stops a job kills its processes, and may say why only afterwards."""
    stop = next((number for number, failure in found if failure.kind in STOPS), None)
    if stop is None:
        return found
    return [(number, each) for number, each in found if each.kind != "sigkill" or (each.frames and number < stop)]


def _last_together(found: list[tuple[int, Failure]]) -> tuple[list[Failure], bool]:
    """A job may survive failures, so the last ones count. A warning or a passing mention never hides a real one."""
    standing = max((_standing(failure) for _, failure in found), default=0)
    found = [(number, failure) for number, failure in found if _standing(failure) == standing]
    breaks = [at for at, (one, two) in enumerate(itertools.pairwise(found), 1) if two[0] - one[0] > _TOGETHER]
    last = [failure for _, failure in found[max(breaks, default=0) :]]
    # A message is often printed again, whole or in part, and one rank's failure brings the others down.
    by_device: dict[object, Failure] = {}
    for failure in last:
        rival = by_device.get(failure.device)
        # Of two alike, the first with a traceback is the root. With none, the job got over the first.
        if (
            rival is None
            or _detail(failure) > _detail(rival)
            or (_detail(failure) == _detail(rival) and not rival.frames)
        ):
            by_device[failure.device] = failure
    if any(isinstance(device, int) for device in by_device):
        by_device.pop(None, None)
    for device, failure in by_device.items():
        ranks = {rank for each in last if each.device == device for rank in each.ranks}
        by_device[device] = dataclasses.replace(failure, ranks=tuple(sorted(ranks)))
    ranked = sorted(
        by_device.values(), key=lambda each: (bool(each.frames) or each.kind == "killed", _detail(each)), reverse=True
    )
    return ranked, bool(breaks)


def _standing(failure: Failure) -> int:
    if failure.kind in ("survived", "lost-worker"):  # any other says more of how the job ended
        return -2 if failure.kind == "survived" else -1
    if failure.kind in STOPS:
        return 1
    if not failure.certain:
        return 2 if failure.frames else 0
    return 4 if failure.frames or failure.figures or failure.device == "host" else 3


def _detail(failure: Failure) -> tuple[bool, ...]:
    return failure.allocated is not None, failure.capacity is not None, failure.figures, bool(failure.frames)
