"""The job's other processes, which a loop that is shortened must not leave waiting."""

import _thread
import contextlib
import functools
import json
import math
import multiprocessing
import os
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import psutil
import torch.distributed as dist

from whyoom.runtime.loops.net import FULL
from whyoom.runtime.process import session

_WAIT_SECONDS, _POLL_SECONDS = 120.0, 0.005
_QUIET_SECONDS = 20.0
_BUSY = 0.02  # of one core
_WAITING = ("threading.py", "queue.py", "selectors.py", "multiprocessing/", "distributed/", "concurrent/", "ray/")

_asked: Counter[str] = Counter()


def ranks() -> int:
    """That really run."""
    is_joined = dist.is_available() and dist.is_initialized()
    return dist.get_world_size() if is_joined and not session.settings.world else 1


def is_worker() -> bool:
    """Whether another process decides when this one's work is done."""
    return ranks() == 1 and (multiprocessing.parent_process() is not None or "RAY_RAYLET_PID" in os.environ)


def agree(loop: str, offers: list[tuple[int, int]]) -> int:
    """The most iterations that all ranks can leap. An offer is a period, and how many iterations it reaches."""
    _asked[loop] += 1
    folder = Path(session.settings.folder, "ranks", f"{os.path.basename(loop)}-{_asked[loop]}")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / json.dumps([dist.get_rank(), offers[:6]])).touch()
    deadline = time.monotonic() + _WAIT_SECONDS
    while len(answers := os.listdir(folder)) < ranks():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(_POLL_SECONDS)
    everyones, best = [json.loads(each)[1] for each in answers], 0
    for least in {reach for each in everyones for _, reach in each}:
        periods = [min((period for period, reach in each if reach >= least), default=0) for each in everyones]
        if all(periods):
            best = max(best, least - least % math.lcm(*periods))
    return best


def watch_for_stall() -> None:
    """A thread or a process may be waiting for iterations that were skipped."""
    _start_watching(os.getpid())


@functools.cache
def _start_watching(_pid: int) -> None:
    with contextlib.suppress(RuntimeError):  # refused while the interpreter shuts down
        _thread.start_new_thread(_watch, ())


def _watch() -> None:
    spent = _processor_time()
    while True:
        time.sleep(_QUIET_SECONDS)
        before, spent = spent, _processor_time()
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        waits = frame is not None and any(each in frame.f_code.co_filename for each in _WAITING)
        del frame
        if waits and not is_worker() and abs(spent - before) < _BUSY * _QUIET_SECONDS:
            session.doubt("stalled", "The job stood still after a loop was shortened, so it was stopped.", next=FULL)
            session.stop()
            return


def _processor_time() -> float:
    root = (psutil.Process().parent() if ranks() > 1 else None) or psutil.Process()
    total = 0.0
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])  # with its children that have ended, as each epoch's workers do
    return total
