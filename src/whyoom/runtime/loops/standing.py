"""What is known of a loop, and of the run of it that is under way."""

import math
import operator
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise
from types import FrameType
from typing import Any

from torch.utils.data.dataloader import _BaseDataLoaderIter

from whyoom.runtime.device.distributed import collectives
from whyoom.runtime.loops import draws, gauge, loaders, peers, source
from whyoom.runtime.loops.lanes import now
from whyoom.runtime.loops.rhythm import Rhythm
from whyoom.runtime.loops.survey import Survey
from whyoom.runtime.observe.activity import activity
from whyoom.runtime.process import frames, session
from whyoom.runtime.process.frames import module_of

# Work is counted in requests to the allocator, so that a run repeats exactly. 100,000 take a few seconds.
CALLS = 20  # of Python functions, which count as one request
SAMPLE = 2000  # before a loop is first watched
_SHORT_JOB = 50_000


@dataclass
class History:
    """What a loop's runs have shown."""

    rhythm: Rhythm = field(default_factory=Rhythm)
    survey: Survey = field(default_factory=Survey)
    heights: list[int] = field(default_factory=list)  # of its real iterations' peaks, above the level
    tallest: int = 0  # of them, and of those that were given the largest draws or batches
    batches: set[int] = field(default_factory=set)  # their sizes, in bytes
    work: int = 0
    usual_work: float = math.inf  # of an iteration of the last run that leapt, unless it loaded batches
    host_work: int = 4  # of one iteration
    in_vain: int = 0  # iterations of a run on the host that was watched and never leapt, as one that fills a batch is
    longest: int = 0  # of the runs that a guess may have ended
    ends_at: Fraction | None = None  # the iteration, as last estimated
    grows: bool | None = None  # when it is kept going
    leapt_at: int = 0  # the mark of blocks at its first leap
    lingers: bool = False  # since then, a large block has outlived the iteration after its own
    is_left_alone: bool = False
    is_assumed: bool = False  # to run to its limit, as the report has said


_histories: defaultdict[tuple[str, int, object], History] = defaultdict(History)


def _use_of(frame: FrameType) -> object:
    """The user's line that called it. One function may both train and evaluate, each with its own rhythm and end."""
    caller = frame.f_back
    while caller and frames.owners[caller.f_code.co_filename] == frames.PLUMBING:
        caller = caller.f_back
    is_users = caller and frames.owners[caller.f_code.co_filename] == frames.USER
    return (caller.f_code.co_filename, caller.f_lineno) if caller and is_users else None


class Standing:
    def __init__(
        self, key: str, has_exits: bool, frame: FrameType, iterator: Iterator[Any] | None, outer: "Standing | None"
    ) -> None:
        self.key, self.has_exits, self.iterator, self.outer = key, has_exits, iterator, outer
        nesting = sum(each.key == key for each in now.loops)  # an engine may run its own loop again, to validate
        self.history, self.where = _histories[key, nesting, _use_of(frame)], source.where(key)
        self.index = self.skipped = 0  # iterations begun, and those of them that were leapt
        self.work = self.requests = self.level = 0  # the last two are the process's, as this iteration began
        self.last_work = 0  # since the turn before
        self.risen = 0  # bytes, in the real iterations after the first two
        self.rises = 0  # iterations in a row that left more on the card
        self.to_come = 3  # iterations, as last estimated
        self.has_guessed_exit = self.has_bound = self.has_requests = self.draws_passes = self.is_cut_short = False
        self.is_drawn = False  # a leap really draws its items, and so cannot pass its end
        self.is_cycling = False  # all that could end it are iterators that it has begun anew
        self.released_at: int | None = None  # from this iteration on it is being ended
        self._passes, self._updates, self._batches = gauge.tally.passes, gauge.tally.updates, gauge.tally.batches
        self.first_turn = now.turn
        self._collectives = collectives.made
        self._reads, self._decided, self._fed = now.reads, now.decided, draws.here.fed

    @property
    def shown(self) -> str:
        return frames.package_path(self.where) or os.path.relpath(self.where)

    @property
    def ran(self) -> int:
        return self.index - self.skipped

    @property
    def is_heavy(self) -> bool:
        return self.work > SAMPLE * self.ran

    @property
    def is_stalled(self) -> bool:
        """It has run for long, and nothing has let it leap."""
        return not self.skipped and self.index > 16 and self.work > _SHORT_JOB and not session.settings.full

    @property
    def has_passes(self) -> bool:
        return gauge.tally.passes != self._passes

    @property
    def has_batches(self) -> bool:
        return gauge.tally.batches != self._batches

    @property
    def has_extremes(self) -> bool:
        """Whether the largest draws or batches were brought forward."""
        return draws.here.fed != self._fed

    @property
    def has_read(self) -> bool:
        return now.reads != self._reads

    @property
    def trains(self) -> bool:
        return gauge.tally.updates != self._updates and activity.phase != "optimizer"

    @property
    def is_on_host(self) -> bool:
        return not self.has_passes and not self.has_requests

    @property
    def is_open(self) -> bool:
        """Whether a guess may end it, as one does an episode or a generated text."""
        if not (self.has_exits and self.has_passes):
            return False
        if self.trains:
            return bool(self.history.longest) and self.outer is not None
        return bool(self.history.longest) or self.has_guessed_exit or now.decided != self._decided

    @property
    def is_in_step(self) -> bool:
        """With other ranks, which must then leap alike."""
        meets = self.trains or (self.has_passes and collectives.made != self._collectives)
        return meets and peers.ranks() > 1 and not session.settings.full

    @property
    def is_ragged(self) -> bool:
        """Sizes go up and down, and no draw or loader is known to be why."""
        recent = self.history.heights[-12:]
        changes = [b - a for a, b in pairwise(recent) if abs(b - a) > (self.level + b) / 200]
        is_explained = self.has_extremes or self.has_batches
        return len(changes) > 2 and min(changes) < 0 < max(changes) and len(set(recent)) > 3 and not is_explained

    def left(self) -> int | None:
        """Iterations, where its iterator says."""
        items = self.iterator.__reduce__()[1][0] if type(self.iterator) is enumerate else self.iterator
        if isinstance(items, _BaseDataLoaderIter):
            return loaders.left(items)
        hint = operator.length_hint(items, -1) if module_of(items) == "builtins" else -1
        return hint if hint >= 0 else None

    def repeats(self) -> int:
        """About how many runs there are still to be, with this one."""
        if self.outer is None:
            return 1
        left = self.outer.left()
        return self.outer.repeats() * (1 + (self.outer.to_come if left is None else left))

    def is_short(self, turns: float) -> bool:
        """A job with little work left after so many more iterations simply runs."""
        rest = self.work / self.ran * turns * self.repeats()
        return not self.history.leapt_at and self.requests + rest <= _SHORT_JOB
