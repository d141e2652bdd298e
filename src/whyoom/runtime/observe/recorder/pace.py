"""When detail is worth its cost. Work is counted in trace entries and marks, each a line of the capture at most."""

from whyoom.core.units import MIB

WINDOW = 40_000  # of work with nothing new, after which memory is taken to repeat
BUDGET = 1_000_000  # of work, after which only a much higher peak is new
_RISE, _LATE_RISE = 0.01, 0.2


class Pace:
    def __init__(self) -> None:
        self.work = 0
        self._since = 0
        self._peaks: dict[int, int] = {}
        self._seen: set[object] = set()

    @property
    def repeats(self) -> bool:
        return self.work - self._since > WINDOW

    def is_new(self, thing: object) -> bool:
        """For what may change memory: a phase, a call of `eval`, the number of sites."""
        if self.work > BUDGET or thing in self._seen:
            return False
        self._seen.add(thing)
        self.renew()
        return True

    def is_new_peak(self, device: int, peak: int) -> bool:
        before = self._peaks.get(device, 0)
        if peak - before < max(MIB, before * (_RISE if self.work <= BUDGET else _LATE_RISE)):
            return False
        self._peaks[device] = peak
        self.renew()
        return True

    def renew(self) -> None:
        self._since = self.work
