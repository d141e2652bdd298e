"""What the charts are drawn from."""

import pickle
import random
from itertools import pairwise

import pytest
from analysis.scripted import Job
from charted_jobs import charted, fragmented, long_rollout, too_large
from importers.snapshot_samples import two_devices

from whyoom.cli.workflows import explain
from whyoom.core.units import GIB, KIB, MIB
from whyoom.report.html import render
from whyoom.report.json import dumps


def assert_agrees(device, course):
    peak = course.points[course.peak]
    assert peak.allocated == device.peak_allocated == max(point.allocated for point in course.points)
    for role, size in zip(course.roles, peak.by_role, strict=True):
        assert size == sum(each.bytes for each in device.live_at_peak if each.role == role)
    assert max(point.reserved for point in course.points) == device.peak_reserved
    assert all(sum(point.by_role) == point.allocated <= point.reserved for point in course.points)
    assert all(one.x <= other.x for one, other in pairwise(course.points))


def assert_sums(node):
    assert not node.children or node.bytes == sum(child.bytes for child in node.children)
    for child in node.children:
        assert_sums(child)


@pytest.mark.parametrize("seed", range(12))
def test_the_charts_of_a_random_job_agree_with_its_report(seed):
    choose, job, live = random.Random(seed), Job(), []
    for _ in range(400):
        job.pid = choose.choice([1, 1, 2])
        if live and choose.random() < 0.45:
            job.pid, block = live.pop(choose.randrange(len(live)))
            job.free(block)
            continue
        origin = choose.choice(["graph", "upload", "factory", "optional", "backward"])
        with job.phase(choose.choice(["rollout", "update", "backward"])):
            site = {"line": choose.randrange(9), "module": choose.choice([None, "a.b.0", "a.b.1", "a", "c"])}
            size = choose.choice([KIB, MIB, 50 * MIB]) * choose.randrange(1, 9)
            live.append((job.pid, job.alloc(size, origin, device=choose.randrange(2), **site)))
    report = charted(job, choose.choice([GIB, 100 * GIB]), cards=2, in_use=100 * MIB)
    for device, card in zip(report.devices, report.charts.cards, strict=True):
        assert_agrees(device, card.course)
        assert max(point.reserved + point.outside for point in card.course.points) == device.peak_total
        assert (card.course.failure is not None) == (device.verdict == "oom")
        for tree in filter(None, (card.by_module, card.by_line)):
            assert tree.bytes == device.peak_allocated
            assert_sums(tree)


def test_thinning_keeps_a_spike_and_a_short_update():
    report = charted(long_rollout(20_000))
    course = report.charts.cards[0].course
    assert_agrees(report.devices[0], course)
    assert len(course.points) < course.events / 5
    assert GIB + 300 * MIB in [point.allocated for point in course.points if point.phase == "rollout"]
    assert sum(after.x - point.x for point, after in pairwise(course.points) if point.phase != "rollout") > 0.1


def test_a_tree_of_very_many_lines_sums_its_small_ones():
    job = Job()
    for line in range(5000):
        job.alloc(KIB * (1 + line % 50), line=line, module=f"net.{line}")
    report = charted(job)
    assert_sums(report.charts.cards[0].by_line)
    assert report.charts.cards[0].by_line.bytes == report.devices[0].peak_allocated
    assert len(render(report)) < 1_500_000


def test_the_map_shows_the_segment_that_a_small_tensor_pins():
    mapped = charted(fragmented()).charts.cards[0].segments
    [segment] = mapped.segments
    assert (mapped.requested, segment.bytes, segment.largest_gap) == (6 * GIB, 6 * GIB, 6 * GIB - 100 * MIB)
    assert segment.pinned_by == ("train.py:7",)
    assert charted(too_large()).charts.cards[0].segments is None


def test_a_snapshot_is_charted_as_recorded(tmp_path):
    (tmp_path / "snapshot").write_bytes(pickle.dumps(two_devices()))
    report = explain.read(tmp_path / "snapshot", charts=True)
    untraced, traced = report.charts.cards
    assert untraced.course is None
    assert_agrees(report.devices[1], traced.course)
    assert [point.allocated // MIB for point in traced.course.points[:5]] == [30, 30, 42, 42, 142]
    pinned, empty = traced.segments.segments
    assert (pinned.largest_gap, pinned.pinned_by, empty.largest_gap) == (60 * MIB, ("/job/train.py:12",), 30 * MIB)


def test_charts_are_made_only_when_asked_for_and_change_nothing_else():
    plain, full = too_large().report(), charted(too_large())
    assert plain.charts is None
    assert (dumps(plain), str(plain)) == (dumps(full), str(full))
    assert '"charts"' not in dumps(full)
