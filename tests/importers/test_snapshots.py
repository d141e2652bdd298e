import collections
import gzip
import json
import os
import pickle

import pytest
from snapshot_samples import entry, segment, two_devices
from support import ROOT

import whyoom
from whyoom.core.units import MIB
from whyoom.importers.snapshots import unpickling

SHARED = ROOT.parent / "shared/snapshots"
FIGURES = ("peak_allocated", "peak_reserved", "final_allocated", "final_reserved")


@pytest.fixture
def explain(tmp_path):
    def explain(content):
        (tmp_path / "input").write_bytes(content if isinstance(content, bytes) else pickle.dumps(content))
        return whyoom.explain(tmp_path / "input")

    return explain


@pytest.mark.parametrize("protocol", range(6))
def test_peaks_and_lines_on_several_devices(explain, protocol):
    report = explain(gzip.compress(pickle.dumps(two_devices(), protocol)))
    idle, busy = report.devices
    assert [getattr(busy, name) / MIB for name in FIGURES] == [142, 142, 40, 130]
    assert [(each.where, each.bytes / MIB, each.op) for each in busy.live_at_peak] == [
        ("/job/train.py:9", 100, "aten::linear"),
        (None, 30, None),
        ("/job/train.py:7", 12, "aten::linear"),
    ]
    assert (idle.peak_allocated, idle.final_allocated, idle.live_at_peak[0].where) == (None, 2 * MIB, "/job/train.py:3")
    assert (report.verdict, report.oom, busy.capacity, busy.needed) == ("unknown", None, None, None)
    assert "60 MiB in gaps" in report.notes[0]
    assert not any(each.advice for each in report.findings)
    assert "100 MiB  /job/train.py:9" in str(report)


def test_large_gaps_get_a_remedy_even_without_a_failure(explain):
    [_, gaps] = explain([segment(0, (100, 1), (900, None))]).findings
    assert (gaps.cause, gaps.bytes, gaps.basis, len(gaps.advice)) == ("fragmentation", 900 * MIB, "measured", 1)


def test_the_oldest_form_is_a_bare_list(explain):
    old = segment(0, (4, 5), (16, None))
    old["blocks"][0]["history"] = [{"frames": old["blocks"][0].pop("frames")}]
    [device] = explain([old]).devices
    assert (device.final_allocated, device.final_reserved, device.holders[0].where) == (
        4 * MIB,
        20 * MIB,
        "/job/train.py:5",
    )


@pytest.mark.parametrize(
    ("tensors", "free", "later", "cause"),
    [(950, 10, 0, "live-tensors"), (100, 10, 0, "fragmentation"), (950, 5000, 0, "unknown"), (950, 10, 1, None)],
)
def test_a_refusal_in_the_trace(explain, tensors, free, later, cause):
    trace = [entry("alloc", 0, tensors), entry("oom", free, 500, line=8), *[entry("alloc", tensors, 20)] * later]
    report = explain({"segments": [segment(0, (tensors, 1), (1000 - tensors, None))], "device_traces": [trace]})
    assert report.verdict == ("oom" if cause else "unknown")
    if cause:
        oom = report.oom
        assert (oom.requested, oom.allocated, oom.free, oom.capacity) == (500 * MIB, tensors * MIB, free * MIB, None)
        assert (report.findings[0].cause, oom.where) == (cause, "/job/train.py:8")
        assert cause in str(report)


@pytest.mark.parametrize("protocol", range(6))
def test_any_global_is_refused_and_nothing_runs(explain, tmp_path, protocol):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content in (Trap(), two_devices() | {"extra": Trap()}, collections.OrderedDict(two_devices()), len):
        with pytest.raises(whyoom.WhyoomError, match="refers to Python code"):
            explain(pickle.dumps(content, protocol))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", range(6))
def test_plain_data_loads_as_pickle_loads_it(protocol):
    shared = [{"line": line} for line in range(400)]
    data = {"a": [None, True, -1, 300, 1 << 40, -(1 << 70), 0.5, "é" * 300, ""], "b": [shared[:] for _ in range(900)]}
    packed = pickle.dumps(data, protocol)
    pieces = (packed[at : at + 999] for at in range(0, len(packed), 999))
    assert unpickling.load(pieces)[0] == pickle.loads(packed)


@pytest.mark.skipif(not SHARED.exists(), reason="needs the public snapshots")
def test_snapshots_from_real_gpus():
    for name, expected in json.loads((SHARED / "expected.json").read_text()).items():
        [device] = whyoom.explain(SHARED / name).devices
        assert [getattr(device, figure) for figure in FIGURES] == [expected[figure] for figure in FIGURES], name
        most = expected["peak_allocated"] or expected["final_allocated"]
        assert sum(tensors.bytes for tensors in device.live_at_peak) == most, name
