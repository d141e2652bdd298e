"""The quick replay and the search for `needed`, against running every event through the allocator."""

import dataclasses
import random

import pytest
from analysis.scripted import Job, training

from whyoom.analysis.replay import needed
from whyoom.analysis.replay.card import Conditions, Replayer
from whyoom.analysis.replay.timeline import build
from whyoom.core.allocator import Allocator, Driver, Options, OutOfMemory
from whyoom.core.capture import events as ev
from whyoom.core.units import GIB, MIB


def plainly(job, capacity):
    """The first failure's figures, or None and the peaks."""
    driver, allocators, blocks, peak = Driver(capacity), {}, {}, 0
    for pid, event in job.events:
        if pid not in allocators:
            allocators[pid] = Allocator(driver)
        allocator = allocators[pid]
        match event:
            case ev.Alloc():
                try:
                    blocks[event.block] = allocator.malloc(event.size, event.stream)
                except OutOfMemory as error:
                    return (error.requested, allocator.allocated, allocator.reserved, driver.free()), None
                peak = max(peak, sum(each.allocated for each in allocators.values()))
            case ev.Free():
                allocator.free(blocks.pop(event.block))
            case ev.EmptyCache():
                allocator.empty_cache()
            case ev.Configure():
                allocator.configure(Options.parse(event.options))
    return None, (peak, driver.peak)


def looping_job(seed, repeats=40):
    """Loops whose bodies replace a few variables each time round, so that placements drift before they repeat."""
    rng, job, variables = random.Random(seed), Job(), {}
    job.add(ev.Configure, rng.choice(["", "", "expandable_segments:True", "max_split_size_mb:24"]))
    for _ in range(4):
        job.pid = rng.choice([1, 1, 2])
        sizes = [rng.choice([512, MIB // 2, 3 * MIB, 12 * MIB]) * rng.randint(1, 4) for _ in range(rng.randint(2, 30))]
        body = [((job.pid, rng.randrange(8)), size, rng.random() < 0.1) for size in sizes]
        flushes = rng.random() < 0.2
        for _ in range(rng.randint(1, repeats)):
            for name, size, stream in body:
                new = job.alloc(size, stream=int(stream))
                if name in variables:
                    job.free(variables[name])
                variables[name] = new
            if flushes:
                job.add(ev.EmptyCache)
    return job


@pytest.mark.parametrize("seed", range(40))
def test_dropping_repeats_changes_no_figure(seed):
    job = looping_job(seed)
    _, (allocated, reserved) = plainly(job, 100 * GIB)
    for capacity in (100 * GIB, reserved - 1, (allocated + reserved) // 2, allocated):
        report, (failure, peaks) = job.report(capacity), plainly(job, capacity)
        device, oom = report.devices[0], report.oom
        assert (oom and (oom.requested, oom.allocated, oom.reserved, oom.free)) == failure
        assert failure or (device.peak_allocated, device.peak_total) == peaks
        assert sum(dataclasses.astuple(device.by_role)) == device.peak_allocated
        assert sum(tensors.bytes for tensors in device.live_at_peak) == device.peak_allocated
        assert report.verdict == ("oom" if failure else "tight" if device.needed > capacity else "fits")
        assert not failure or device.needed > capacity


@pytest.mark.parametrize("seed", range(12))
def test_needed_is_where_the_job_stops_failing(seed):
    job = looping_job(seed, repeats=4)
    device = job.report(100 * GIB).devices[0]
    assert plainly(job, device.needed - 1)[0]
    assert not any(plainly(job, size)[0] for size in range(device.needed, device.peak_total + 1, 2 * MIB))
    assert job.report(device.peak_allocated).devices[0].needed == device.needed


@pytest.mark.parametrize("seed", range(12))
def test_striding_gives_a_capacity_that_fits_and_agrees_with_the_card(seed, monkeypatch):
    monkeypatch.setattr(needed, "_EXACT_WORK", 0)
    job = looping_job(seed, repeats=4)
    _, (allocated, reserved) = plainly(job, 100 * GIB)
    for capacity in range(allocated, reserved + 1, (reserved - allocated) // 4):
        report = job.report(capacity)
        need = report.devices[0].needed
        assert plainly(job, need)[0] is None
        assert (report.verdict == "fits") == (need <= capacity)


def test_later_replays_resume_after_the_rollout():
    job, rng = Job(), random.Random(0)
    job.context(100 * MIB)
    kept = job.alloc(30 * MIB)
    for _ in range(2000):
        job.free(job.alloc(rng.randint(1, 8 * MIB)))
    job.free(job.alloc(GIB), kept)
    job.alloc(2 * GIB)
    replayer = Replayer(build(job.capture()).tracks[0])
    first, second = (replayer.replay(Conditions(size)) for size in (10 * GIB, 3 * GIB))
    assert second.work * 10 < first.work
    allocated, reserved = plainly(job, 3 * GIB - 100 * MIB)[1]
    assert (second.peak.allocated, second.peak_total) == (allocated, reserved + 100 * MIB)


def test_repeated_steps_are_not_run_again():
    def placements(steps):
        track = build(training(weights=MIB, activations=GIB, steps=steps).capture()).tracks[0]
        return len(Replayer(track).replay(Conditions(10 * GIB)).placements)

    assert placements(2000) < 2 * placements(200)
