"""A long run's repeats are dropped, and its capture is read as it grows. Neither may change the report."""

import random

import pytest
from scripted import Job, header

from whyoom.analysis.assemble import examine
from whyoom.analysis.following import Following
from whyoom.analysis.replay import repeats
from whyoom.core.capture import events as ev
from whyoom.core.capture import reader, writer
from whyoom.core.units import GIB, MIB


def long_job(seed, steps):
    """Gradients are gathered over some steps, and there are epochs, a few batch sizes, and a last large step."""
    draw, job = random.Random(seed), Job()
    sizes = [draw.randrange(1, 40) * MIB for _ in range(1 + seed % 2)]
    gathered, epoch, gradient, loss = draw.randint(1, 4), draw.choice([12, 60, 10**6]), None, None
    job.alloc(64 * MIB, "upload", tag="weights")
    for step in range(1, steps + 1):
        size = GIB if step == steps else draw.choice(sizes)
        with job.phase("forward", "net"):
            saved = [job.alloc(size + layer * MIB, module=f"net.{layer}") for layer in range(3)]
        previous, loss = loss, job.alloc(512, line=2)
        job.free(*filter(None, [previous]))
        with job.phase("backward"):
            gradient = gradient or job.alloc(64 * MIB, "backward", tag="gradients")
            job.free(*saved)
        if step % gathered == 0:
            with job.phase("optimizer", "SGD"):
                gradient = job.free(gradient)
        for _ in range(5 * (step % epoch == 0)):
            with job.phase("evaluation"), job.phase("forward", "net"):
                job.free(job.alloc(100 * MIB, "op", line=3))
    return job


def outline(report):
    [device] = report.devices
    return report.oom, device.needed, device.peak_allocated, device.peak_reserved, report.findings


@pytest.mark.parametrize("seed", range(8))
def test_dropping_repeats_changes_nothing(seed, monkeypatch):
    whole = examine(capture := long_job(seed, 4800).capture(2 * GIB))
    monkeypatch.setattr(repeats, "_FROM", 100)
    dropped, shorter = examine(capture), examine(long_job(seed, 2400).capture(2 * GIB))
    assert whole.report.verdict == "oom" and outline(dropped.report) == outline(whole.report)
    all_ops, kept, of_half = (len(each.timeline.tracks[0].ops) for each in (whole, dropped, shorter))
    assert kept < all_ops if seed % 2 else kept < min(1.2 * of_half, all_ops / 10)


@pytest.mark.parametrize("is_late", [False, True])
def test_a_capture_that_is_read_as_it_grows_gives_the_same_report(is_late, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_ROUND", 2000)
    monkeypatch.setattr(reader, "_LAG", 200)
    writer.create(path := str(tmp_path / "capture"), header(3 * GIB))
    following, writers = Following(path), [writer.Writer(path, 0, pid) for pid in (1, 2)]
    for index, pairs in enumerate(zip(*(long_job(seed, 100).events for seed in (1, 2)), strict=False)):
        for out, (_, event), period in zip(writers, pairs, (37, 900 if is_late else 61), strict=True):
            out.write(event)
            if index % period == 0:
                out.flush()
        following.advance()
    writers[1].write(ev.Outcome(index + 1, "exited", 0))
    for out in writers:
        out.close()
    found = following.finish(None, False)
    assert found is None if is_late else found.report == examine(reader.read(path)).report
