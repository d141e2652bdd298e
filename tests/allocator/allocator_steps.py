"""Seeded sequences of allocator calls, and a way to play them on our allocator or, run as a script, on torch's."""

import gc
import json
import multiprocessing
import random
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
        elif chance < 0.02:
            steps.append([rng.choice(["reset_peaks", "reset_accumulated"])])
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
    """The error text, if any, and the statistics after each step; last, the layout of the segments."""
    live, seen = {}, []
    for action, *arguments in steps:
        error = None
        if action == "malloc":
            name, size, stream = arguments
            try:
                live[name] = card.malloc(size, stream)
            except card.failure as failure:
                error = str(failure)
        elif action != "free":
            getattr(card, action)(*arguments)
        elif arguments[0] in live:
            card.free(live.pop(arguments[0]))
        seen.append({"error": error, **comparable(card.stats())})
    seen.append({"segments": sorted(map(layout, card.segments()))})
    for block in live.values():
        card.free(block)
    return seen


def comparable(stats):
    """Without the history of `inactive_split`, which we only sample."""
    sampled = ("inactive_split", "inactive_split_bytes")
    return stats | {name: {pool: figures["current"] for pool, figures in stats[name].items()} for name in sampled}


def layout(segment):
    """Without what differs by nature: addresses, stream handles, and the stale request that torch leaves in a block."""
    blocks = [
        [sorted(b), b["address"] - segment["address"], b["size"], b["state"] != "inactive" and b["requested_size"]]
        for b in segment["blocks"]
    ]
    return json.dumps(segment | {"address": 0, "stream": segment["stream"] != 0, "blocks": blocks}, sort_keys=True)


class Ours(Allocator):
    failure = OutOfMemory

    def __init__(self, capacity, settings=""):
        super().__init__(Driver(capacity), Options.parse(settings))

    def change_settings(self, text):
        self.configure(Options.parse(text, self.options))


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
        self.stats = cuda.memory_stats_as_nested_dict
        self.segments = cuda.memory_snapshot
        self.reset_peaks = cuda.reset_peak_memory_stats
        self.reset_accumulated = cuda.reset_accumulated_memory_stats
        self.set_fraction = cuda.set_per_process_memory_fraction
        self.change_settings = torch._C._accelerator_setAllocatorSettings


def parse_error(change_settings, text):
    try:
        change_settings(text)
    except ValueError as error:
        return str(error)
    return None


def on_torch(request):
    """Each sequence runs in a fork, since a used allocator remembers settings and empty address ranges."""
    import torch  # noqa: F401  (once, before the forks)

    gc.disable()  # or each fork walks, and so copies, all of torch's objects
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        return {
            "played": pool.map(_play_on_torch, request["sequences"], chunksize=1),
            "errors": pool.apply(_errors_on_torch, [request["settings"]]),
        }


def _play_on_torch(steps):
    return json.dumps(play(Torch(), steps))  # as text, which is far cheaper to pass on than 30,000 small dicts


def _errors_on_torch(texts):
    card = Torch()
    return [parse_error(card.change_settings, text) for text in texts]


if __name__ == "__main__":
    print(json.dumps(on_torch(json.load(sys.stdin))))
