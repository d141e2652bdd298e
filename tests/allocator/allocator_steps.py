"""Seeded sequences of allocator calls, and a way to play them on our allocator or, run as a script, on torch's."""

import gc
import json
import multiprocessing
import random
import re
import sys

from whyoom.core.allocator import Allocator, Driver, Options, OutOfMemory

MIB = 1 << 20
EDGES = [512, MIB, 2 * MIB, 10 * MIB, 18 * MIB, 19 * MIB, 20 * MIB, 40 * MIB, 64 * MIB]


def random_steps(seed, capacity, count=600, streams=1, switches=()):
    """Steps that overflow the card again and again. Repeated sizes make ties; `switches` are settings to change to."""
    rng = random.Random(seed)
    largest = capacity * rng.choice([0.02, 0.1, 0.4])

    def any_size():
        kind = rng.random()
        if kind < 0.15:
            return rng.choice(EDGES) + rng.choice([-512, -1, 0, 0, 1, 512, 513]) or 1
        if kind < 0.45:
            return int(2 ** rng.uniform(0, 21))
        return rng.randint(1, int(largest if kind < 0.99 else capacity * 1.3))

    favourites = [any_size() for _ in range(8)]
    live, steps = {}, []
    for name in range(count):
        if name % 60 == 0:
            goal = capacity * rng.choice([0.2, 0.7, 1.0, 1.5, 3])
        chance = rng.random()
        if chance < 0.01:
            steps.append(["empty_cache"])
        elif chance < 0.04 and switches:
            steps.append(["change_settings", rng.choice(switches)])
        elif live and rng.random() < (0.8 if sum(live.values()) > goal else 0.25):
            victim = rng.choice(list(live))
            del live[victim]
            steps.append(["free", victim])
        else:
            live[name] = rng.choice(favourites) if rng.random() < 0.4 else any_size()
            steps.append(["malloc", name, live[name], rng.randrange(streams)])
    return steps


def play(card, steps):
    """The size that a failure names, if any, and the counters after each step; last, the layout of the segments."""
    live, seen = {}, []
    for action, *arguments in steps:
        error = None
        if action == "malloc":
            name, size, stream = arguments
            try:
                live[name] = card.malloc(size, stream)
            except card.failure as failure:
                error = card.named(failure)
        elif action != "free":
            getattr(card, action)(*arguments)
        elif arguments[0] in live:
            card.free(live.pop(arguments[0]))
        seen.append([error, *card.counters()])
    seen.append(sorted(card.layout()))
    for block in live.values():
        card.free(block)
    return seen


class Ours(Allocator):
    failure = OutOfMemory

    def __init__(self, capacity, settings=""):
        super().__init__(Driver(capacity), Options.parse(settings))

    def change_settings(self, text):
        self.configure(Options.parse(text, self.options))

    def named(self, failure):
        size = failure.requested
        unit = next((unit for unit in (MIB << 10, MIB, 1024) if size > unit), None)
        return f"{size / unit:.2f}" if unit else str(size)

    def counters(self):
        return self.allocated, self.peak_allocated, self.reserved, self.peak_reserved

    def layout(self):
        return ([[block.size, block.requested] for block in blocks] for blocks in self.segments())


class Torch:
    """The real allocator behind the same methods."""

    def __init__(self):
        import torch

        cuda = torch.cuda
        streams = [cuda.current_stream(), cuda.Stream(), cuda.Stream()]
        self.failure = torch.OutOfMemoryError
        self.malloc = lambda size, stream: cuda.caching_allocator_alloc(size, 0, streams[stream])
        self.free = cuda.caching_allocator_delete
        self.empty_cache = cuda.empty_cache
        self.cuda = cuda
        self.set_fraction = cuda.set_per_process_memory_fraction
        self.change_settings = torch._C._accelerator_setAllocatorSettings

    def named(self, failure):
        return re.search(r"(?:Tried to allocate|Requested size:) ([\d.]+)", str(failure))[1]

    def counters(self):
        stats = self.cuda.memory_stats_as_nested_dict()
        return [
            stats[f"{name}_bytes"]["all"][when] for name in ("allocated", "reserved") for when in ("current", "peak")
        ]

    def layout(self):
        """torch leaves a stale request in a free block."""
        for segment in self.cuda.memory_snapshot():
            yield [[each["size"], each["requested_size"] * (each["state"] != "inactive")] for each in segment["blocks"]]


def on_torch(sequences):
    """Each sequence runs in a fork, since a used allocator remembers settings and empty address ranges."""
    import torch  # noqa: F401  (once, before the forks)

    gc.disable()  # or each fork walks, and so copies, all of torch's objects
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        return pool.map(_play_on_torch, sequences, chunksize=1)


def _play_on_torch(steps):
    return play(Torch(), steps)


if __name__ == "__main__":
    print(json.dumps(on_torch(json.load(sys.stdin))))
