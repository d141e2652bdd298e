"""The counters behind torch.cuda.memory_stats()."""

from dataclasses import dataclass

Figures = dict[str, int]


@dataclass(slots=True)
class Counter:
    """One figure and its history."""

    current: int = 0
    peak: int = 0
    allocated: int = 0
    freed: int = 0

    def add(self, amount: int) -> None:
        self.current += amount
        if amount < 0:
            self.freed -= amount
        else:
            self.allocated += amount
            self.peak = max(self.peak, self.current)

    def reset_peak(self) -> None:
        self.peak = self.current

    def reset_accumulated(self) -> None:
        self.allocated = self.freed = 0

    def figures(self) -> Figures:
        return {"current": self.current, "peak": self.peak, "allocated": self.allocated, "freed": self.freed}


class PoolCounter:
    """A figure for the small pools, the large ones, and both."""

    def __init__(self) -> None:
        self.parts = {"all": Counter(), "small_pool": Counter(), "large_pool": Counter()}

    def add(self, small: bool, amount: int) -> None:
        self.parts["all"].add(amount)
        self.parts["small_pool" if small else "large_pool"].add(amount)

    def observe(self, small: int, large: int) -> None:
        """Catch up with a figure that is worked out on demand."""
        for counter, value in zip(self.parts.values(), (small + large, small, large), strict=True):
            counter.add(value - counter.current)

    def figures(self) -> dict[str, Figures]:
        return {name: counter.figures() for name, counter in self.parts.items()}


@dataclass(slots=True)
class Usage:
    """The live blocks of all small pools, or of all large ones.

    malloc and free update these bare numbers in line, since calls to counters would double their cost.
    """

    count: int = 0
    size: int = 0
    requested: int = 0
    peak_count: int = 0
    peak_size: int = 0
    peak_requested: int = 0
    freed_count: int = 0
    freed_size: int = 0
    freed_requested: int = 0
    count_at_reset: int = 0
    size_at_reset: int = 0
    requested_at_reset: int = 0
    lookups: int = 0  # the clock by which garbage collection tells a free block's age

    def reset_peaks(self) -> None:
        self.peak_count, self.peak_size, self.peak_requested = self.count, self.size, self.requested

    def reset_accumulated(self) -> None:
        self.freed_count = self.freed_size = self.freed_requested = 0
        self.count_at_reset, self.size_at_reset, self.requested_at_reset = self.count, self.size, self.requested

    def figures(self, name: str) -> Figures:
        current, freed = getattr(self, name), getattr(self, f"freed_{name}")
        allocated = current + freed - getattr(self, f"{name}_at_reset")
        return Counter(current, getattr(self, f"peak_{name}"), allocated, freed).figures()


def usage_figures(small: Usage, large: Usage, name: str, joint_peak: int) -> dict[str, Figures]:
    """`count`, `size` or `requested`, nested as torch does. The pools peak at different times, hence `joint_peak`."""
    of_small, of_large = small.figures(name), large.figures(name)
    joint = {key: of_small[key] + of_large[key] for key in of_small} | {"peak": joint_peak}
    return {"all": joint, "small_pool": of_small, "large_pool": of_large}
