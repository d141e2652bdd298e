"""One run of a loop, as the hooks know it: when it is watched, and whether a guess may end it."""

import os
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from whyoom.runtime.device import meter
from whyoom.runtime.loops import gauge, hooks, net, peers, planning, reaching, remembering
from whyoom.runtime.loops.lanes import now
from whyoom.runtime.loops.leaping import Leaper
from whyoom.runtime.loops.standing import SAMPLE, Standing
from whyoom.runtime.loops.watch import Watch
from whyoom.runtime.observe import tally
from whyoom.runtime.observe.activity import activity, progress
from whyoom.runtime.process import session

_HOST_TURNS, _INNER_TURNS = 300, 256  # before a loop is watched that leaves the GPU alone, or is inside a model
_COMPARISONS = 100  # that count as one request
_TRIAL = 4  # iterations for which a guess may not end a loop, to see whether it grows
_FAREWELL = 3  # iterations in which a loop with no end may find its own


class Run(Standing):
    def __init__(self, key: str, has_exits: bool, frame: FrameType, iterator: Iterator[Any] | None) -> None:
        self._siblings: list[Any] = now.loops  # a generator may end it in another thread
        outer: Any = self._siblings[-1] if self._siblings else None
        super().__init__(key, has_exits, frame, iterator, outer)
        self._frame, self._is_inner = id(frame), activity.module is not None or activity.in_backward
        self._leaper: Leaper | None = None
        self._watch: Watch | None = None
        self._peak, self._muted = gauge.Peak(), 0
        self._check_at, self._is_exhausted, self._compared = 0, False, now.compared
        if not now.loops and meter.in_use():
            gauge.read()  # from here on, gains are this loop's
        now.loops.append(self)

    def is_in(self, frame: FrameType) -> bool:
        return id(frame) == self._frame

    def turn(self, frame: FrameType) -> bool:
        if self.index >= self._check_at:
            try:
                self._turn(frame)
            except Exception as error:  # it would surface in the script, as if that had raised it
                if os.environ.get("WHYOOM_DEBUG"):
                    raise
                self.leave_alone()
                session.note(f"whyoom could not shorten the loop at {self.shown} ({type(error).__name__}), and ran it.")
        self.index += 1
        self._is_exhausted = self.released_at is not None and self.index > self.released_at + _FAREWELL
        return not self._is_exhausted

    def next_item(self) -> Any:
        assert self.iterator is not None
        passes = gauge.tally.passes
        try:
            return next((self._leaper and self._leaper.stream) or self.iterator)
        except StopIteration:
            self._is_exhausted = True
            raise
        finally:
            self.draws_passes |= gauge.tally.passes != passes

    def keeps_going(self, *, is_trial: bool, has_farewell: bool) -> bool | None:
        self.has_guessed_exit, left, history = True, self.left(), self.history
        if self.released_at is not None or (has_farewell and left == 0):
            return False
        if self.trains:
            has_end = left is not None or self.has_bound or (self.outer is None and not session.settings.full)
            return True if has_end else None
        if self.index > _TRIAL and not history.grows:
            history.grows = self.rises > 1
        if history.grows is False:
            return False if is_trial and self.outer is not None and self.outer.has_guessed_exit else None
        is_bounded = left is not None or self.has_bound or self.index <= 4 * _TRIAL
        return True if is_bounded and (is_trial or self.has_passes) else None

    def trains_on(self) -> bool:
        return self.trains and now.loops[0].released_at is None and not session.settings.full

    def notice_pass(self) -> None:
        self._mute(False)

    def notice_gains(self) -> None:
        gauge.read()

    def leave_alone(self) -> None:
        self.history.is_left_alone, self._check_at = True, 1 << 62
        self._stop_watching()

    def end(self, has_run: bool = False) -> None:
        self._mute(False)
        if self in self._siblings:
            self._siblings.remove(self)
        gauge.peaks.discard(self._peak)
        count = self.index - (self._is_exhausted or (self.iterator is None and self.index > 1))
        if self.skipped and not (self.has_exits or self.has_batches):
            self.history.usual_work = self.work / self.ran
        is_idle = self.is_on_host and not self._leaper
        if self.is_on_host and self._leaper and not self.skipped:
            self.history.in_vain = self.index
        hooks.idle_runs[self.key] = hooks.idle_runs[self.key] + (has_run or self.index > 1) if is_idle else 0
        if self.has_exits and self.has_read and not (self._is_exhausted or self.skipped or self.has_bound):
            self.history.longest = max(self.history.longest, count)
        if session.settings.full and self.is_open and self.rises > _TRIAL and not self._is_exhausted:
            planning.doubt_length(self, self.risen / self.index)
        self._stop_watching()
        if self.released_at is not None or self.is_cut_short:
            tally.lose_count()
        if self._leaper:
            self._leaper.conclude(count)
        self.iterator = self.outer = self._leaper = None

    def _turn(self, frame: FrameType) -> None:
        if not meter.in_use() or (self._is_inner and self.index < _INNER_TURNS and not self.has_guessed_exit):
            self._check_at = self.index + 1 + self.index // 8
            return
        for inner in self._siblings[self._siblings.index(self) + 1 :]:  # of generators, which this loop moves
            inner.leave_alone()
        level, _, requests = gauge.read()
        height, work = self._peak.value - max(level, self.level), requests - self.requests + self.history.host_work
        work, self._compared = work + (now.compared - self._compared) // _COMPARISONS, now.compared
        if self._peak in gauge.peaks:
            self.work, self.history.work = self.work + work, self.history.work + work
            self.last_work = work
            self.has_requests |= requests > self.requests
            self.risen += (level - self.level) * (self.index > 2)
            self.rises = (self.rises + 1) * (level > self.level)
        gauge.peaks.add(self._peak)
        self.requests, self.level = requests, level
        if self.is_stalled:
            remembering.install()
        if self._leaper and self.index < self._leaper.rests_until:
            self._stop_watching()
        elif self._watch is None and self._is_ripe():
            self._mute(False)
            self._leaper = self._leaper or Leaper(self)
            self._watch = self._leaper.new_watch()
            now.watching, now.on_news = now.watching + 1, reaching.begin
        self._mute(self.is_on_host and self.index > _HOST_TURNS and self._watch is None)
        if self._leaper and self._watch:
            self._leaper.turn(self._watch, frame, height)
            self.level, _, self.requests = gauge.read()
        else:
            self._check_at = self.index + 1 + (0 if self.has_passes else self.index // 8)
        self._peak.value = 0

    def _mute(self, is_muted: bool) -> None:
        """Once a long loop on the host has shown its comparisons, those that watch it from outside only slow it."""
        if self._siblings is now.loops and (is_muted or self._muted):
            reaching.pause() if is_muted else reaching.resume()
            total = now.watching + self._muted
            now.watching, self._muted = (0, total) if is_muted else (total, 0)
            now.on_news = reaching.begin if now.watching else None

    def _is_ripe(self) -> bool:
        """Watching costs more than a small iteration does."""
        history, left = self.history, self.left()
        if history.is_left_alone or net.is_spared(self.key) or session.settings.full:
            return False
        if session.settings.spared and self.index <= net.spared_until(self.key):
            return False
        if self.is_in_step:
            return self.index >= 2 and (left is None or left > 8)
        if left is not None and (left < 4 or left * history.usual_work < SAMPLE):
            return False
        if history.leapt_at and peers.ranks() == 1:
            return True
        is_helper = threading.current_thread() is not threading.main_thread() and not self.has_batches
        if not self.index or (not self.trains and (is_helper or peers.is_worker())):
            return False  # another waits for what it makes
        if peers.ranks() > 1 and self.index < 8:  # it may yet meet the others
            return False
        if self.is_open or (self.has_guessed_exit and self.rises > 1):
            return True
        if self.is_on_host:
            return self.index >= _HOST_TURNS + history.in_vain and bool(progress.optimizers)
        if not self.has_passes and history.work < 10 * SAMPLE:  # a metric or a table, whose results may matter
            return False
        if left is None:
            return history.work >= SAMPLE and (self.index > 8 or self.work >= SAMPLE)
        return history.work >= SAMPLE and self.work * left / self.index >= SAMPLE / 4 and not self.is_short(left)

    def _stop_watching(self) -> None:
        if self._watch is not None and self._siblings is now.loops:
            now.watching -= 1
            if not now.watching:
                now.on_news = None
                reaching.harvest()
        self._watch = None
