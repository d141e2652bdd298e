"""Runs a command under caps, and measures its whole tree of processes."""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from probe.field_probe import MARK

TICKS, PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
PR_SET_CHILD_SUBREAPER = 36
STALL = 120  # seconds of the clock in which a tree that uses under one of the processor is taken to hang


@dataclass
class Cost:
    seconds: float = 0  # processor time
    first_step: float | None = None  # processor time at which the first step ended
    ram: int = 0
    clock: float = 0
    capped: str | None = None
    status: int | None = None


def descendants():
    """The processor time and resident bytes of each process below this one, by its id."""
    children = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            use = sum(map(int, fields[11:15])) / TICKS, int(fields[21]) * PAGE
            children.setdefault(int(fields[1]), {})[int(pid)] = use
    found, parents = {}, [os.getpid()]
    for parent in parents:
        found |= children.get(parent, {})
        parents += children.get(parent, {})
    return found


def proportional_bytes(pid):
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]) * 1024
    return 0


def end_descendants(process):
    for number, patience in ((signal.SIGTERM, 3), (signal.SIGKILL, 10)):
        for pid in descendants():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        deadline = time.monotonic() + patience
        while descendants() and time.monotonic() < deadline:
            if process.poll() is not None:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(-1, os.WNOHANG)
            time.sleep(0.02)


def measure(command, environment, log, most_seconds, most_ram, echo=False):
    # Orphans become our children, so none escapes the count or the cap.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    cost, before, start = Cost(), sum(os.times()[2:4]), time.monotonic()
    process = subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    sampled = weighed = 0
    progress, tail = (start, 0), b""
    try:
        with process.stdout as pipe, open(log, "wb", buffering=0) as file:
            while not cost.capped:
                chunk = os.read(pipe.fileno(), 2**16) if select.select([pipe], [], [], 0.25)[0] else b""
                if not chunk and process.poll() is not None:
                    break
                file.write(chunk)
                if echo:
                    sys.stderr.buffer.write(chunk)
                    sys.stderr.buffer.flush()
                tail = tail[-len(MARK) :] + chunk
                stepped, now = cost.first_step is None and MARK in tail, time.monotonic()
                if not stepped and now - sampled < 0.25:
                    continue
                sampled, tree = now, descendants()
                cost.seconds = sum(seconds for seconds, _ in tree.values())
                if stepped:
                    cost.first_step = cost.seconds
                # Forked workers share pages, which resident sizes count twice. The exact figure is dear to read.
                if sum(resident for _, resident in tree.values()) > cost.ram and now - weighed > 1:
                    weighed, cost.ram = now, max(cost.ram, sum(map(proportional_bytes, tree)))
                if cost.seconds > progress[1] + 1:
                    progress = now, cost.seconds
                if cost.seconds > most_seconds:
                    cost.capped = "time cap"
                elif cost.ram > most_ram:
                    cost.capped = "RAM cap"
                elif now - progress[0] > STALL:
                    cost.capped = "hang"
    finally:
        end_descendants(process)
    if not cost.capped:
        cost.seconds, cost.status = max(cost.seconds, sum(os.times()[2:4]) - before), process.wait()
    cost.clock = time.monotonic() - start
    return cost
