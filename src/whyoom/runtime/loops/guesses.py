"""Which of the job's numbers are guesses: read from results that nobody computed, or from the clock.

Tensors on the card carry that themselves. On the host a guess is known by its value if that is irregular, and in the
user's own code also by the variable that holds it.
"""

from datetime import datetime, timedelta
from typing import Any

from whyoom.runtime.loops.lanes import now
from whyoom.runtime.process.frames import module_of

SCORE, CLOCK = 1, 2
THE_CLOCK = "<clock>"  # the variable that stands for a call of it
_VALUES = 4096

variables: dict[str, int] = {THE_CLOCK: CLOCK}
_names = variables.keys()
_values: dict[float, None] = {}
controlled: set[str] = set()  # variables that are assigned in the branches of a decision


def read(value: Any) -> None:
    """The host has read a guess."""
    now.reads += 1
    _keep(value)


def is_known(value: Any) -> bool:
    return isinstance(value, float) and value in _values


def kind_of(uses: tuple[str, ...]) -> int:
    return min((variables[name] for name in uses if name in variables), default=0)


def flow(site: tuple[tuple[str, ...], tuple[str, ...], bool], reads: int, value: Any) -> Any:
    """A value goes to some variables, or with none is returned. `reads` is the count before it was worked out."""
    targets, uses, is_plain = site
    if reads == now.reads and _names.isdisjoint(uses) and not (isinstance(value, float) and value in _values):
        for name in targets:
            variables.pop(name, None)
        return value
    kind = SCORE if reads != now.reads else kind_of(uses) or SCORE
    parts = value if type(value) is tuple and len(value) == len(targets) else (value,) * len(targets)
    for name, part in zip(targets, parts, strict=True):
        if _may_be_guess(part, is_plain):
            variables[name] = kind
        else:
            variables.pop(name, None)
    if kind == SCORE:
        now.reads += not targets
        for part in value.values() if type(value) is dict else value if type(value) is tuple else (value,):
            _keep(part)
    return value


def _may_be_guess(value: Any, is_plain: bool) -> bool:
    """An integer that some function returns is more likely a count of steps."""
    if isinstance(value, int):
        return is_plain
    is_array = module_of(value) == "numpy" or (type(value).__name__ == "Tensor" and value.is_cpu)
    return is_array or isinstance(value, float | list | datetime | timedelta)


def _keep(value: Any) -> None:
    if isinstance(value, float) and value * 1024 % 1 and round(value, 7) != value:
        if len(_values) >= _VALUES:
            _values.clear()
        _values[float(value)] = None
