"""What the current thread is in the middle of."""

import threading
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from whyoom.runtime.process import torch_compat


class ModuleName(NamedTuple):
    path: str
    type: str


class Activity(threading.local):
    module: ModuleName | None = None  # the innermost one being called
    training = True  # of the outermost one
    phase: str | None = None  # the innermost one that has begun
    likely_phase = "setup"  # judged from the last forward pass, for scripts whose loops have no names
    in_backward = False  # also while it recomputes a checkpoint

    def __init__(self) -> None:
        # For each module call under way, the user's line that led to it, once that is known.
        self.callers: list[tuple[int, int] | None] = []
        # Autograd has a thread for each card, which runs Python only inside a backward pass.
        if torch_compat.in_backward():
            self.in_backward, self.phase = True, "backward"


activity = Activity()


class Listener(Protocol):
    """Hears of each outermost module call, backward pass and optimizer step, in whichever thread."""

    def begin(self, kind: str, /) -> None: ...
    def end(self, kind: str, /) -> None: ...


@dataclass
class Progress:
    """How far this process has come."""

    optimizers: int = 0  # that were made
    steps: int = 0  # of any optimizer
    listener: Listener | None = None

    def listen(self, listener: Listener) -> None:
        self.listener = listener


progress = Progress()
