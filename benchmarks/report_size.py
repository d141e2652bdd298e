"""The page's size, and the processor time to analyse a capture with and without it, beside parsing its lines as JSON.

Run: python benchmarks/report_size.py [EVENTS]
"""

import json
import random
import sys
import tempfile
import time
from pathlib import Path

import whyoom
from whyoom.core.capture import events as ev
from whyoom.core.capture import writer
from whyoom.core.units import GIB, KIB, MIB

LAYERS = 50
EVENTS_PER_STEP = 4 * LAYERS + 4


def write_capture(path, events, repeats):
    """Training steps whose sizes are always the same, or are new in every step, as with sequences of any length."""
    card = ev.Card(None, "GPU", 24 * GIB, (8, 6), 68, 1536)
    writer.create(path, ev.Header("simulate", ["train.py"], "/job", [card], 0))
    out, lengths = writer.Writer(path, time.monotonic_ns(), pid=1), random.Random(0)
    for site, (origin, phase) in enumerate([("graph", "update")] * LAYERS + [("backward", "backward")] * LAYERS):
        place = ("/job/train.py", site % LAYERS + 1, "forward", "x = layer(x)", None, f"net.{site % LAYERS}", "Linear")
        out.write(ev.Site(0, site, "addmm", origin, phase, *place))
    block = 0
    for _ in range(events // EVENTS_PER_STEP):
        unit = MIB if repeats else lengths.randrange(256 * KIB, 4 * MIB)
        out.write(ev.Phase(out.now(), "update", True, None))
        for layer in range(LAYERS):
            out.alloc(block + layer, 0, unit * (1 + layer % 7), 0, layer, -1)
        out.write(ev.Phase(out.now(), "backward", True, None))
        for layer in reversed(range(LAYERS)):
            out.alloc(block + LAYERS + layer, 0, unit * (1 + layer % 7), 0, LAYERS + layer, -1)
            out.free(block + layer)
            out.free(block + LAYERS + layer)
        out.write(ev.Phase(out.now(), "backward", False, None))
        out.write(ev.Phase(out.now(), "update", False, None))
        block += 2 * LAYERS
    out.write(ev.Outcome(out.now(), "exited", 0))
    out.close()


def seconds(work, *arguments, **keywords):
    start = time.process_time()
    work(*arguments, **keywords)
    return time.process_time() - start


def parse_lines(path):
    with open(path) as lines:
        for line in filter(str.strip, lines):
            json.loads(line)


if __name__ == "__main__":
    most = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    print(f"{'steps':<14}{'events':>10}{'parse only':>12}{'explain':>10}{'with --html':>13}{'page':>10}")
    with tempfile.TemporaryDirectory() as folder:
        capture, page = str(Path(folder, "capture")), Path(folder, "page.html")
        write_capture(capture, 1000, repeats=True)
        whyoom.explain(capture, html=page)  # so that no row pays for imports
        for name, repeats in (("repeating", True), ("non-repeating", False)):
            for events in (most // 10, most):
                write_capture(capture, events, repeats)
                parse, plain = seconds(parse_lines, capture), seconds(whyoom.explain, capture)
                full = seconds(whyoom.explain, capture, html=page, force=True)
                size = page.stat().st_size / 1e6
                print(
                    f"{name:<14}{events:>10,}{parse:>10.2f} s{plain:>8.2f} s{full:>11.2f} s{size:>7.2f} MB", flush=True
                )
