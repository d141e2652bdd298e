"""Writes captures by hand, one event at a time."""

import itertools
from contextlib import contextmanager

from whyoom.analysis import analyse
from whyoom.core.capture import events as ev
from whyoom.core.capture.reader import Capture
from whyoom.core.units import GIB


def header(capacity=10 * GIB, *, in_use=0, cards=1, **fields):
    card = ev.Card("test", "NVIDIA Test Card", capacity, (8, 6), 68, 1536, in_use)
    return ev.Header("simulate", ["train.py"], "/job", [card] * cards, 0, **fields)


class Job:
    """Events go to process `pid`, which a test may change at any time."""

    def __init__(self):
        self.events = []
        self.pid = 1
        self.current_phase = "update"
        self._ids = {}
        self._blocks = itertools.count()

    def add(self, kind, *fields):
        self.events.append((self.pid, kind(len(self.events), *fields)))

    def _id(self, kind, *fields):
        key = (self.pid, kind, repr(fields))
        if key not in self._ids:
            self._ids[key] = len(self._ids)
            self.add(kind, self._ids[key], *fields)
        return self._ids[key]

    def site(self, origin="graph", line=1, module=None, op="mm", file="/job/train.py", source="y = f(x)"):
        module_type = module and "Linear"
        return self._id(ev.Site, op, origin, self.current_phase, file, line, "main", source, None, module, module_type)

    def alloc(self, size, origin="graph", *, dims=None, device=0, stream=0, tag=None, **site):
        block, shape = next(self._blocks), self._id(ev.Shape, dims or [size // 4], "float32")
        self.add(ev.Alloc, block, device, size, stream, self.site(origin, **site), shape)
        if tag:
            self.add(ev.Tag, block, tag, "net.0.weight")
        return block

    def free(self, *blocks):
        for block in blocks:
            self.add(ev.Free, block)

    def refuse(self, size):
        self.add(ev.Refused, 0, size, 0, self.site(), -1)

    def context(self, size, uncertainty=0):
        self.add(ev.Outside, 0, "context", size, uncertainty, "assumed", self.site("op"))

    @contextmanager
    def phase(self, name, owner=None):
        outer, self.current_phase = self.current_phase, name
        self.add(ev.Phase, name, True, owner)
        yield
        self.add(ev.Phase, name, False, owner)
        self.current_phase = outer

    def capture(self, capacity=10 * GIB, *, outcome=("exited", 0), **fields):
        events = [*self.events, (0, ev.Outcome(len(self.events), *outcome))] if outcome else self.events
        stretches = [(pid, [event for _, event in run]) for pid, run in itertools.groupby(events, lambda pair: pair[0])]
        return Capture(header(capacity, **fields), stretches)

    def report(self, capacity=10 * GIB, *, budget=None, **fields):
        return analyse(self.capture(capacity, **fields), budget=budget)


def training(*, weights, activations, batch=1000, steps=2, resident=0, owner="PPO", **site):
    """A model with two layers, trained with an optimizer that keeps one copy of it."""
    job = Job()
    job.context(GIB // 4, GIB // 8)
    job.alloc(weights, "upload", line=2, tag="weights")
    if resident:
        job.alloc(resident, "factory", line=3)
    for step in range(steps):
        with job.phase("update", owner):
            data = job.alloc(batch * 1024, "upload", dims=[batch, 256], line=4)
            saved = [
                job.alloc(activations // 2, dims=[batch, 99], **{"line": 5, "module": f"net.{layer}"} | site)
                for layer in range(2)
            ]
            with job.phase("backward"):
                gradient = job.alloc(weights, "backward", line=5, tag="gradients")
                job.free(*saved)
            with job.phase("optimizer", "SGD"):
                if step == 0:
                    job.alloc(weights, "factory", line=6, tag="optimizer")
            job.free(data, gradient)
    return job
