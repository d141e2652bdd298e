"""SIGKILL for a worker, the script or whyoom, at moments all through a busy job."""

import contextlib
import os
import random
import subprocess
import time

import psutil
import pytest
from support import WHYOOM, wait_until, whyoom, write

# It starts workers and writes to the capture without pause, so that a kill lands in the middle of something.
BUSY = """
    import itertools, multiprocessing, time
    from whyoom.runtime.process import session

    def allocate():
        out = session.writer()
        for block in itertools.count():
            out.alloc(block, 0, 512, 0, 0, 0)
            out.free(block)
            if block % 20 == 0:
                out.flush()
                time.sleep(0.002)

    if __name__ == "__main__":
        for method in ("fork", "spawn", "forkserver"):
            multiprocessing.get_context(method).Process(target=allocate, daemon=True).start()
        time.sleep(1)
"""


def processes_in(folder):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd() == str(folder) and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def descendant(process, generation):
    """But not the guard's tracer, which is a fork of the keeper."""
    for step in range(generation):
        children = []
        with contextlib.suppress(psutil.NoSuchProcess):  # a brief one, as the guard starts
            children = [child for child in process.children() if step != 1 or child.cmdline() != process.cmdline()]
        if not children:
            return None
        process = children[0]
    return process


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
@pytest.mark.parametrize("victim", ["whyoom", "script", "worker"])
def test_nothing_is_left_and_the_capture_opens(tmp_path, victim, seed):
    folder = tmp_path.resolve()
    write(folder / "train.py", BUSY)
    command = [*WHYOOM, "simulate", "-o", "run.whyoom", "train.py"]
    environment = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL) as launcher:
        family = psutil.Process(launcher.pid)
        generation = {"whyoom": 0, "script": 2, "worker": 3}[victim]  # the keeper is between the first two
        wait_until(lambda: descendant(family, max(generation, 1)))
        time.sleep(random.Random(f"{victim}{seed}").uniform(0, 0.6))
        wait_until(lambda: descendant(family, generation)).kill()
        launcher.wait(60)
    wait_until(lambda: not processes_in(folder))
    run = whyoom("explain", "run.whyoom", cwd=folder)
    assert run.status == 0, run
