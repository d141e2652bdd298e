"""Its buffers on the host."""

import math

from whyoom.analysis.host_memory import advice
from whyoom.analysis.host_memory.advice import REPLAY, ROLLOUT
from whyoom.analysis.host_memory.use import Line
from whyoom.core import libraries
from whyoom.report import Advice

_PACKAGES = ("stable_baselines3", "sb3_contrib", "cleanrl_utils")  # the last has a copy of the first's buffers


@libraries.register("advice")
def stays_on_host(line: Line) -> bool | None:
    return line.package in _PACKAGES or None


@libraries.register("advice")
def steps_held(line: Line) -> int | None:
    """Its buffers are laid out as steps by environments."""
    return math.prod(line.shape[:2]) if line.shape and _is_buffer(line) else None


@libraries.register("advice")
def for_line(line: Line, share: float) -> list[Advice] | None:
    if not _is_buffer(line):
        return None
    fewer = advice.rounded_down((steps_held(line) or 0) * share)
    if line.name == ROLLOUT:
        text = "Lower n_steps or n_envs" + (f", so that their product is at most {fewer:,}" if fewer else "")
        return [*advice.narrower(line), Advice(text=text, changes_results=True)]
    code = f"buffer_size={fewer:_}" if fewer else None
    smaller = Advice(text="Keep fewer transitions: lower buffer_size", changes_results=True, code=code)
    return [*advice.narrower(line), smaller]


def _is_buffer(line: Line) -> bool:
    return line.name in (ROLLOUT, REPLAY) and line.package in _PACKAGES
