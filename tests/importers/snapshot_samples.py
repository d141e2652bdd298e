"""Snapshots in torch's layout, written by hand."""

from whyoom.core.units import MIB

BASE = 0x7F00_0000_0000


def frames(line, *cpp):
    return [
        *({"filename": "??", "line": 0, "name": name} for name in cpp),
        {"filename": "/env/site-packages/torch/nn/modules/linear.py", "line": 125, "name": "forward"},
        {"filename": "/job/train.py", "line": line, "name": "step"},
    ]


def segment(start, *blocks, device=0):
    """Each block is its size in MiB, and the line that made it or None if it is free."""
    listed = [
        {
            "size": size * MIB,
            "state": "active_allocated" if line else "inactive",
            "frames": frames(line) if line else [],
        }
        for size, line in blocks
    ]
    total = sum(block["size"] for block in listed)
    return {"device": device, "address": BASE + start * MIB, "total_size": total, "blocks": listed}


def entry(action, start, size, line=1):
    place = {"device_free": start * MIB} if action == "oom" else {"addr": BASE + start * MIB}
    stack = frames(line, "at::_ops::linear::call(at::Tensor const&)")
    return {"action": action, **place, "size": size * MIB, "stream": 0, "frames": stack}


def freed(start, size):
    return [entry("free_requested", start, size), entry("free_completed", start, size)]


def two_devices():
    """On GPU 1, 30 MiB from before the trace and 11 MiB in a block of 12 make the peak with 100 MiB from line 9."""
    trace = [
        entry("segment_alloc", 100, 12),
        entry("alloc", 100, 11, line=7),
        entry("segment_alloc", 200, 100),
        entry("alloc", 200, 100, line=9),
        *freed(100, 11),
        *freed(0, 30),
        *freed(200, 100),
        entry("segment_free", 100, 12),
        entry("alloc", 200, 40, line=12),
    ]
    segments = [segment(0, (30, None), device=1), segment(200, (40, 12), (60, None), device=1), segment(900, (2, 3))]
    return {"segments": segments, "device_traces": [[], trace, []]}
