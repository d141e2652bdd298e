"""Whether a run may leap at some pace, and how far."""

from typing import NamedTuple

from whyoom.runtime.device import meter
from whyoom.runtime.loops import decisions, stops
from whyoom.runtime.loops.lanes import Lane
from whyoom.runtime.loops.paces import Pace
from whyoom.runtime.loops.standing import SAMPLE, Standing
from whyoom.runtime.loops.stops import Stop
from whyoom.runtime.loops.survey import Kind, Path, Place
from whyoom.runtime.process import session

HORIZON = 1_000_000  # iterations that a loop with no end is taken for
_PATIENT, _VERY_PATIENT = 15_000, 200_000  # work after which an idle event stops no leap, and then no familiar one


class Leap(NamedTuple):
    pace: Pace
    far: int  # in windows
    whole: int  # to the loop's end
    is_needed: bool  # for the right answer, and not only to save time


def plan(run: Standing, pace: Pace, places: dict[Path, Place], stuck: set[Lane], *, is_longest: bool) -> Leap | None:
    if any(each.is_open and each.seen >= pace.windows[-1].start.turn for each in decisions.made.values()):
        return None
    absorbs, rhythm = pace.absorbs, run.history.rhythm

    def is_passed(lane: Lane) -> bool:
        if lane in absorbs or lane in stuck:
            return True
        if run.history.work < _PATIENT * (1 if is_longest else 4):
            return False
        is_idle = rhythm.is_idle(lane, pace, in_any_run=run.history.work > _VERY_PATIENT)
        return is_idle or (run.work > _VERY_PATIENT and rhythm.is_familiar(lane, 3))

    found = [*stops.of_places(pace, places, run.first_turn), *stops.of_lanes(pace, is_passed, may_leave=run.has_exits)]
    if not found and run.has_exits:  # one of the idle events must be what ends it, as the last of some episodes does
        found += stops.of_lanes(pace, lambda lane: lane in absorbs or lane in stuck, may_leave=True)
    if (left := run.left()) is not None:
        ends = [max(0, int((left - 1) / pace.period))]
        found.append(Stop(ends[0]))
    else:
        ends = [each.windows for each in found if each.is_end and (not run.is_open or _is_own(run, each, pace))]
    run.has_bound = bool(ends) or (run.has_bound and pace.period == 1 and not run.is_open)
    if is_longest and left is None and run.outer is None:
        run.is_cycling = all(rhythm.is_familiar(each.path, 1) for each in found if each.is_end)
    if ends:
        run.history.ends_at = run.index + min(ends) * pace.period
    elif not run.history.ends_at or run.is_drawn:
        pass
    elif abs(run.history.ends_at - run.index) < 4 or run.ran < 6:
        return None  # an iterator that reads ahead has stopped moving
    elif run.outer is not None and run.iterator is not None and run.work < _VERY_PATIENT:
        return None  # a generator's passes are seldom endless inside another loop
    if run.is_open and not ends:
        doubt_length(run, pace.rise / pace.period)
        return None
    if run.is_on_host and not any(each.is_end and each.lane and each.lane.fired < 0 for each in found):
        return None  # host work is only worth leaping as a warm-up, which a comparison ends
    if not found and run.has_exits and not run.has_guessed_exit:
        return None
    whole = max(ends) if ends else max(0, int((HORIZON - run.index) / pace.period))
    run.to_come = int(whole * pace.period)
    found += [*stops.of_formulas(pace, whole + 1), *stops.of_coincidences(pace), *([] if ends else [Stop(whole)])]
    far = min(each.windows for each in found)
    if pace.period > 1 and pace.rise and far == whole:
        far -= 1  # so that the rare step meets the fullest card
    if run.outer is None and run.work < SAMPLE * run.ran / 4:
        far = min(far, max(256, int(64 * run.index / pace.period)))  # a look on the way costs little
    is_needless = far < 16 and not pace.rise and not any(isinstance(each, Lane) and each.is_paced for each in absorbs)
    if not pace.is_regular and is_needless and far < whole:
        return None  # means would put counters out of step, for little
    gathers = pace.rise > 0 or any(path[1] is Kind.LENGTH for path in pace.rates)
    if run.has_guessed_exit and not (gathers or run.trains) and run.work < SAMPLE:
        return None  # a search, which may as well end
    return Leap(pace, far - far % pace.step, whole, gathers and run.is_open)


def _is_own(run: Standing, stop: Stop, pace: Pace) -> bool:
    """Whether it counts from the start of this run, as an episode's time limit does."""
    if stop.lane is None or run.outer is None or not run.history.longest:
        return True
    rate = pace.rates.get((stop.lane, 0), 0) / pace.period
    return bool(rate <= 0 or stop.lane.args[0] <= rate * (run.index + 1))


def doubt_length(run: Standing, rise: float) -> None:
    if rise * 20 * max(run.history.longest, 50) > meter.room() - run.level:
        text = "This loop holds more in each iteration, and only a simulated value ends it."
        session.doubt("guessed-length", text, where=run.where, next="Give the loop a limit, and leave out --full.")
