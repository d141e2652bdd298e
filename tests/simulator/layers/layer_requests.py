"""Prints, as JSON, every request that each case makes of the allocator. It runs simulated or on the null GPU.

    python layer_requests.py PATTERN

A request is its size in bytes, a free is the same below zero, and a result is its shape, strides and type.
"""

import gc
import importlib
import json
import re
import sys
from pathlib import Path

import torch
from layer_kit import CASES

ROUNDS = 3  # from the third on, the simulator goes by what it remembers


class Simulated:
    def __init__(self):
        from whyoom.runtime.device import meter
        from whyoom.runtime.process import session

        self.settle, self.events = meter.mark, []
        writer = type(session.writer())
        alloc, free = writer.alloc, writer.free

        def on_alloc(out, block, device, size, *rest):
            self.events.append((block, size))
            alloc(out, block, device, size, *rest)

        def on_free(out, block):
            self.events.append((block, None))
            free(out, block)

        writer.alloc, writer.free = on_alloc, on_free

    def start(self):
        self.settle()
        self.events.clear()

    def stop(self):
        self.settle()
        return self.events


class Real:
    def start(self):
        torch.cuda.memory._record_memory_history(context=None, stacks="python", clear_history=True)

    def stop(self):
        trace = torch.cuda.memory._snapshot()["device_traces"][0]
        wanted = [entry for entry in trace if entry["action"] in ("alloc", "free_requested")]
        return [(entry["addr"], entry["size"] if entry["action"] == "alloc" else None) for entry in wanted]


def tidy(events):
    """The order of neighbouring frees changes nothing, and what earlier cases left behind is no part of this one."""
    ordered, freed, sizes = [], [], {}
    for block, size in events:
        if size is None:
            freed += [-sizes.pop(block)] if block in sizes else []
        else:
            sizes[block] = size
            ordered += [*sorted(freed), size]
            freed = []
    return ordered + sorted(freed)


def describe(result):
    if isinstance(result, torch.Tensor):
        dense = result.layout == torch.strided and not result.is_nested
        sizes = zip(result.shape, result.stride(), strict=True) if dense else ()
        return [f"{result.dtype} {[(size, stride if size > 1 else None) for size, stride in sizes]}"]
    return [line for item in result for line in describe(item)] if isinstance(result, list | tuple) else []


def measure(recorder, case):
    torch._C._cuda_clearCublasWorkspaces()
    try:
        run = case()
        recorder.start()
        result = [run() for _ in range(ROUNDS)]
    except RuntimeError as error:
        return {"error": str(error)[:200]}
    return {"requests": tidy(recorder.stop()), "results": describe(result)}


def main(pattern):
    for path in Path(__file__).parent.glob("cases_*.py"):
        importlib.import_module(path.stem)
    recorder = Simulated() if "whyoom.runtime.device.meter" in sys.modules else Real()
    gc.disable()
    found = {name: measure(recorder, case) for name, case in CASES.items() if re.search(pattern, name)}
    print("REQUESTS", json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])
