"""Jobs for the charts and the page."""

from analysis.scripted import Job, training

from whyoom.analysis import analyse
from whyoom.core.capture import events as ev
from whyoom.core.units import GIB, KIB, MIB


def charted(job, capacity=10 * GIB, **fields):
    return analyse(job.capture(capacity, **fields), charts=True)


def too_large(**site):
    return training(weights=100 * MIB, activations=12 * GIB, resident=GIB, steps=3, **site)


def long_rollout(steps):
    """Its update is four allocations long, and its rollout has one spike of 300 MiB."""
    job = Job()
    job.alloc(GIB, "factory", line=2)
    with job.phase("rollout", "PPO"):
        for step in range(steps):
            job.free(job.alloc(300 * MIB if step == steps // 3 else (1 + step % 7) * KIB, "op", module="net"))
    with job.phase("update", "PPO"):
        saved = [job.alloc(200 * MIB, module=f"net.{layer}") for layer in range(3)]
        with job.phase("backward"):
            job.free(job.alloc(MIB, "backward"), *saved)
    job.alloc(KIB, "op")
    return job


def fragmented():
    job = Job()
    job.free(job.alloc(6 * GIB))
    job.alloc(100 * MIB, line=7)
    job.alloc(6 * GIB, line=8)
    return job


def leaking():
    """It has kept 2 MiB for each of 100 steps, when its loop is ended with 10,000 to go."""
    job = training(weights=20 * MIB, activations=40 * MIB)
    kept = [job.alloc(2 * MIB, "upload", line=8) for _ in range(100)]
    extra = 10_000 * 2 * MIB
    job.add(ev.Growth, "replay", kept, "/job/train.py:7", 100, 10_000, None, None, 2 * MIB, extra, 240 * MIB)
    job.add(ev.SkippedPeak, extra)
    return job
