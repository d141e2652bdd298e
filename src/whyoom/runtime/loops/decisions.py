"""Branches on guesses. Each is taken both ways, and then the way that holds more memory. None ends a loop early."""

import sys
from dataclasses import dataclass, field
from types import FrameType

from whyoom.runtime.loops import guesses, net, source, ways
from whyoom.runtime.loops.lanes import now
from whyoom.runtime.loops.ways import Way
from whyoom.runtime.process import frames, session

_STREAK = 2  # times in a row that a way is taken with nothing gained


@dataclass
class Decision:
    ways: ways.Ways
    fruitless: list[int] = field(default_factory=lambda: [0, 0])  # the longest streak so far, of each way
    taken: list[int] = field(default_factory=lambda: [0, 0])
    last: bool | None = None
    streak: int = 0
    gains: int = 0  # the thread's, when it was last made
    seen: int = -1  # in which turn
    wanted: tuple[bool, ...] = ()  # the ways that are worth taking

    @property
    def is_open(self) -> bool:
        """Whether some way has yet to show what it does, so that no leap may pass over it."""
        return any(self.taken[way] < _STREAK for way in self.wanted)


made: dict[str, Decision] = {}
_gaps: dict[str, float] = {}


def decide(key: str, natural: bool, kind: int, frame: FrameType) -> bool:
    if (decision := made.get(key)) is None:
        decision = made[key] = _first(key, frame)
    if kind == guesses.SCORE and frames.owners[source.file_of(key)] == frames.USER:
        guesses.controlled.update(decision.ways.assigns)
    if decision.ways.is_check or net.is_spared(key):
        decision.taken[natural] += 1
        return natural
    leads = decision.ways.ways
    if Way.FAILS in leads:
        way = leads[False] is Way.FAILS
    elif Way.LEAVES in leads and leads[0] is not leads[1]:
        way = _stay_or_leave(decision.ways, natural, frame, is_clock=kind == guesses.CLOCK)
    else:
        way = _visit(decision, natural, is_clock=kind == guesses.CLOCK)
    if way != natural:
        net.tell_forced(key)
    return way


def leaves(key: str, uses: tuple[str, ...], decided: int, outcome: bool) -> bool:
    """In the user's code, for the test of an `if` that leaves a loop. `decided` is the count before it."""
    if not outcome or not now.loops or net.is_spared(key):
        return outcome
    if decided == now.decided and guesses.controlled.isdisjoint(uses):
        return outcome
    loop = now.loops[-1]
    if loop.is_in(sys._getframe(1)) and loop.keeps_going(is_trial=False, has_farewell=False):
        net.tell_forced(key)
        return False
    return outcome


def holds(key: str, outcome: bool, a: object, b: object) -> bool:
    """For a comparison with a counter of bad results. True if it would stop a job that should go on."""
    if not isinstance(a, int) or not isinstance(b, int):
        return False
    now.decided += outcome
    if abs(a - b) < _gaps.setdefault(key, abs(a - b)):  # a way that brings it nearer is worth keeping to
        _gaps[key], now.gains = abs(a - b), now.gains + 1
    if frames.owners[source.file_of(key)] == frames.USER or not now.reads or net.is_spared(key):
        return False
    found = ways.of(key)
    goes_on = found.ways[True] is Way.IDLES or (found.ways[True] is Way.WORKS and found.assigns)  # it counts anew
    return not goes_on and any(loop.trains_on() for loop in now.loops)


def doubt_untaken() -> None:
    """At the end. A branch that came only once, with work on both sides, has shown one of them."""
    for key, decision in made.items():
        if any(not decision.taken[way] and decision.ways.calls[way] for way in decision.wanted):
            text = "This branch hangs on a simulated value, and only one of its ways was run."
            session.doubt("branch", text, where=source.where(key), next="Simulate a copy that takes the other.")


def _first(key: str, frame: FrameType) -> Decision:
    found, is_users = ways.of(key), frames.owners[source.file_of(key)] == frames.USER
    decision = Decision(found)
    if found.is_check or {Way.FAILS, Way.LEAVES} & set(found.ways):
        return decision
    is_asked = frame.f_back is not None and frames.owners[frame.f_back.f_code.co_filename] == frames.LIBRARY
    if is_users and is_asked and ways.is_returned(key):
        return decision  # a trainer asks whether the goal is reached, and would stop
    if is_users:
        decision.wanted = tuple(way for way in (True, False) if found.ways[way] is not Way.IDLES)
    elif found.is_order and found.ways == (Way.IDLES, Way.WORKS):  # a library's other branches are mostly checks
        decision.wanted = (True,)
    return decision


def _stay_or_leave(found: ways.Ways, natural: bool, frame: FrameType, *, is_clock: bool) -> bool:
    leaving = found.ways[True] is Way.LEAVES
    if not now.loops or not (loop := now.loops[-1]).is_in(frame):
        return natural
    stays = loop.keeps_going(is_trial=found.is_order and not is_clock, has_farewell=found.calls[leaving])
    loop.is_cut_short |= is_clock and stays is None and natural == leaving and loop.has_passes
    return natural if stays is None else leaving != stays


def _visit(decision: Decision, natural: bool, *, is_clock: bool) -> bool:
    now.decided += 1
    for loop in now.loops[-1:]:
        loop.notice_gains()
    if decision.last is not None:
        has_gained = now.gains != decision.gains and not is_clock  # the clock will not come round in every step
        decision.streak = 0 if has_gained else decision.streak + 1
        decision.fruitless[decision.last] = max(decision.fruitless[decision.last], decision.streak)
    unfinished = [way for way in decision.wanted if decision.fruitless[way] < _STREAK]
    way = next((each for each in (decision.last, natural) if each in unfinished), [*unfinished, natural][0])
    assert way is not None
    if way != decision.last:
        decision.streak = 0
    decision.last, decision.gains, decision.seen = way, now.gains, now.turn
    decision.taken[way] += 1
    return way
