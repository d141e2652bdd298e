"""Takes a watched run from leap to leap, and tells the capture what that leaves unseen."""

from itertools import filterfalse
from types import FrameType

from torch.utils.data.dataloader import _BaseDataLoaderIter

from whyoom.core.capture import events
from whyoom.core.units import format_size
from whyoom.runtime.device import meter
from whyoom.runtime.loops import draws, gauge, loaders, net, peers, planning, source, streams, ways
from whyoom.runtime.loops.growth import Growth
from whyoom.runtime.loops.lanes import Lane
from whyoom.runtime.loops.net import FULL
from whyoom.runtime.loops.paces import LEVEL, Pace
from whyoom.runtime.loops.planning import HORIZON, Leap
from whyoom.runtime.loops.standing import CALLS, SAMPLE, Standing
from whyoom.runtime.loops.survey import Kind, Path, Place, Survey
from whyoom.runtime.loops.watch import Watch
from whyoom.runtime.observe.activity import progress
from whyoom.runtime.process import frames, session

_PATIENCE = 40_000  # work, for what only real iterations can show
_LONG_PATIENCE = 600_000  # where ending a loop leaves a doubt
_VAIN_TURNS = 100  # that are watched with no leap worth the name, after which cheap ones run unwatched for a while
_MEAN = 100  # iterations that tell a mean
_SETTINGS = 32  # items of a stream that are all run, since each may choose anything


class Leaper:
    def __init__(self, run: Standing) -> None:
        self._run, self._growth = run, Growth(run.where)
        self._stuck: set[Lane] = set()
        self._vain = self._calm = self._rose_at = 0  # the second counts ordinary iterations in a row
        self._unassumed = ""  # what the job needs if the loop ends where a guess ended it
        self._loaded = gauge.tally.batches, gauge.tally.loaded
        self.stream: streams.Stream | None = None
        self.rests_until = 0  # the iteration from which it is worth watching again

    def new_watch(self) -> Watch:
        return Watch(self._run.history.rhythm, self._run.history.survey, self._growth, self._stuck, self._run.iterator)

    def turn(self, watch: Watch, frame: FrameType, height: int) -> None:
        run, skipped, history = self._run, self._run.skipped, self._run.history
        history.rhythm.is_heavy, was_fed = run.is_heavy, watch.is_fed
        if history.leapt_at and not history.lingers:
            history.lingers = meter.holds_large(history.leapt_at, watch.last_block)
        watch.measure(frame, run.index, run.level, height)
        if watch.calls:
            history.host_work = min(watch.calls // CALLS + 4, SAMPLE // 10 if run.is_on_host else SAMPLE)
        history.heights += [height] * watch.is_ordinary
        history.tallest = max(history.tallest, height * (self._had_large_batch() or watch.is_ordinary or was_fed))
        self._rose_at = run.work if watch.has_risen else self._rose_at
        self._calm = (self._calm + 1) * watch.is_ordinary
        if run.released_at is not None or (self._calm > 8 and self._calm % 8 and not run.is_in_step):
            self._vain += 1
            return
        paces = history.rhythm.paces(2 if run.is_heavy else 3) if self._may_leap(watch) else []
        if run.is_in_step:
            self._leap_in_step(watch, paces, frame)
        else:
            places = None
            for pace in paces:
                places = places or watch.places(frame)
                if leap := self._planned(watch, pace, places, pace is paces[0]):
                    if self._rehearses(watch, leap, places):
                        break
                    places = None  # they hold tensors that the leap may replace
                    self._leap(watch, leap, frame)
            self._vain = max(0, self._vain + 1 - (run.skipped - skipped) // 32)
            if self._vain > _VAIN_TURNS and run.work < SAMPLE / 8 * run.ran:
                self._vain, self.rests_until = 0, run.index + 2 * run.ran
        if (not run.has_bound or (run.is_cycling and run.index >= HORIZON)) and run.left() is None:
            self._end_if_endless()

    def conclude(self, count: int) -> None:
        run, heights = self._run, self._run.history.heights
        if not run.skipped:
            return
        if run.to_come > count:  # it broke off, and so need not be spared any further
            net.tell("reached", run.key, count)
        total = count if run.released_at is None else None
        session.write(events.Shortened, run.where, count - run.skipped, total, None)
        if self._unassumed:
            session.note(
                f"Assumed that the loop at {run.shown} runs to its limit of {count:,} steps. {self._unassumed}"
            )
        self._growth.tell(total, is_final=True)
        gauge.read()
        gauge.tell_peak()
        gauge.doubt_uneven(
            heights, run.where, run.history.tallest, lingers=run.history.lingers, may_pin=self._growth.may_pin
        )
        if self.stream:
            self.stream.doubt_rest(run.where, total and run.skipped)
        elif run.is_ragged and (more := gauge.beyond_highest(heights, run.skipped)):
            text = "Shapes vary from step to step, so one that was skipped may need more than any that was seen."
            session.doubt("shapes-vary", text, where=run.where, bound=more, next=FULL)
        for lane in filterfalse(run.history.rhythm.rates.wanders, self._stuck):
            is_users = frames.owners[source.file_of(lane.key)] == frames.USER
            is_waiting = lane.is_paced and lane.fired < 0
            if is_users and is_waiting and ways.Way.FAILS not in ways.of(lane.key.rstrip("+")).ways:
                text = "This comparison waits for a counter that whyoom could not move, and was never seen to turn."
                session.doubt("counter", text, where=source.where(lane.key), next=FULL)

    def _had_large_batch(self) -> bool:
        """Whether the last iteration took one batch, as large as any before. That may have made it seem rare."""
        (batches, loaded), history = self._loaded, self._run.history
        self._loaded = gauge.tally.batches, gauge.tally.loaded
        size = (gauge.tally.loaded - loaded) * (gauge.tally.batches == batches + 1)
        history.batches.add(size)
        return size == max(history.batches) > 1.5 * min(history.batches - {0}, default=0)

    def _may_leap(self, watch: Watch) -> bool:
        """Not while real iterations still have something to show."""
        run, heights = self._run, self._run.history.heights
        is_patient = run.history.work < _PATIENCE and not self.stream and not gauge.is_doomed()
        if run.is_ragged and is_patient and len(heights) < 2 * heights.index(max(heights)) + 64:
            return False
        rises = run.history.rhythm.recurrences.get(LEVEL)
        is_leaking = rises and self._rose_at and not run.rises and 1 < rises.count < 7  # now and then, with no period
        return watch.is_ordinary and not (is_leaking and run.work - self._rose_at < SAMPLE)

    def _planned(self, watch: Watch, pace: Pace, places: dict[Path, Place], is_longest: bool) -> Leap | None:
        run = self._run
        if pace.rise and pace.windows[-2].start.block < watch.first_block:
            return None  # what it kept then may be gone, and can bear no witness
        if pace.is_uneven and (pace.period == 1 or not (pace.is_regular or run.skipped)):
            if run.ran < _MEAN and run.work < _PATIENCE:
                return None
            pace = pace.scaled(max(1, run.risen / (run.ran - 2) * pace.period))
        if (leap := planning.plan(run, pace, places, self._stuck, is_longest=is_longest)) is None:
            return None
        if run.is_short(run.to_come) and not leap.is_needed:
            self.rests_until = run.index + run.to_come * (not run.is_in_step)
            return None
        return leap if leap.far >= 1 and (run.is_heavy or leap.far * pace.period >= 2) else None

    def _end_if_endless(self) -> None:
        run = self._run
        if run.index >= HORIZON and run.skipped:
            run.released_at = run.index
        elif run.work > _LONG_PATIENCE and run.trains and not run.is_in_step:
            text = f"This loop was ended after {run.ran:,} iterations, since nothing showed when it would end."
            session.doubt("loop", text, where=run.where, next=FULL)
            run.released_at = run.index

    def _rehearses(self, watch: Watch, leap: Leap, places: dict[Path, Place]) -> bool:
        """Whether the largest draws and batches of what would be leapt are still to be run."""
        run, repeats = self._run, self._run.repeats()
        is_due = draws.rehearse(leap.pace.windows[-1].start.turn, watch.last_began, leap.whole * repeats)
        for path, place in places.items():
            if path in leap.pace.rates and isinstance(place.thing, _BaseDataLoaderIter):
                taken, passes = int(-leap.pace.rates[path] / leap.pace.period), run.to_come // (1 + place.value)
                is_due |= loaders.rehearse(place.thing, taken, repeats * max(1, passes), run.where)
                loaders.thin(place.thing, run.history.heights, leap.pace.rise / leap.pace.period)
        return is_due

    def _leap_in_step(self, watch: Watch, paces: list[Pace], frame: FrameType) -> None:
        while True:
            places = watch.places(frame) if paces else {}
            leaps = [leap for pace in paces if pace.is_regular and (leap := self._planned(watch, pace, places, False))]
            leaps = [] if any(self._rehearses(watch, each, places) for each in leaps) else leaps
            places.clear()
            offers = [(int(each.pace.period) * each.pace.step, int(each.pace.period) * each.far) for each in leaps]
            if not (turns := peers.agree(self._run.key, offers)):
                return
            leap = next(x for x, (step, most) in zip(leaps, offers, strict=True) if turns <= most and not turns % step)
            self._leap(watch, leap._replace(far=turns // int(leap.pace.period)), frame)

    def _leap(self, watch: Watch, leap: Leap, frame: FrameType) -> None:
        run, history, pace = self._run, self._run.history, leap.pace
        if not (far := self._drawn(watch, leap, frame)):
            return
        turns = int(far * pace.period)
        if not run.skipped:
            history.leapt_at, left = history.leapt_at or meter.mark(), run.left()
            peers.watch_for_stall()
            updates = progress.steps or gauge.tally.updates if run.trains else None
            session.write(events.Shortened, run.where, run.index, left and run.index + left, updates)
        if run.is_open and pace.rise and not history.is_assumed:
            history.grows = history.is_assumed = True
            self._unassumed = f"With {max(history.longest, run.index):,}, tensors take {format_size(gauge.highest)}."
        work = round(min(run.work / run.ran, run.last_work if pace.period == 1 else run.work) * turns)
        net.tell("leapt", run.key, work)
        if run.outer and not run.skipped:
            net.tell("recurs", run.key, work * run.repeats())
        net.skip_writes(run.key, history.survey.open_files, work, matters=not run.trains)
        watch.leap(pace, turns / pace.period, frame, run.index)  # whole iterations, or lists get out of step
        run.index, run.skipped, self._calm = run.index + turns, run.skipped + turns, 0
        if pace.rise and run.has_extremes:  # the largest step may come when the card is fullest
            gauge.reach(gauge.read().level + history.tallest)
        self._growth.tell(run.index + run.to_come - turns if run.has_bound else None, is_final=False)

    def _drawn(self, watch: Watch, leap: Leap, frame: FrameType) -> int:
        """How many of its windows a leap can cover, once the items of a stream have been drawn for them."""
        run = self._run
        if self.stream is None and run.iterator is not None and not run.draws_passes:
            own = Survey()
            inside = {id(each.thing) for each in own.look(None, run.iterator, is_whole=True).values()}
            moved = [x for path, x in watch.places(frame).items() if path in leap.pace.rates and id(x.thing) in inside]
            is_moved = any(each.kind is Kind.LEFT or not own.has_streams for each in moved)
            if not is_moved and (own.has_streams or not streams.is_endless(run.iterator)):
                if run.index < _SETTINGS and not run.has_batches:
                    return 0
                self.stream, run.is_drawn = streams.Stream(run.iterator, is_only_end=not run.has_bound), True
        if self.stream is None or self.stream.is_spent:
            return leap.far
        period = leap.pace.period
        return int(self.stream.draw(round(leap.far * period), round(period)) / period)
