import gzip
import json
import tracemalloc
from pathlib import Path

import pytest
from analysis.scripted import header, training

from whyoom.analysis import analyse
from whyoom.core.capture import events as ev
from whyoom.core.capture.reader import read
from whyoom.core.capture.writer import Writer, create
from whyoom.core.errors import WhyoomError
from whyoom.core.units import GIB, MIB

EVENTS = [*training(weights=MIB, activations=GIB, steps=1).events, (1, ev.Outcome(999, "exited", 0))]


def write(path, events):
    create(str(path), header())
    for pid in dict.fromkeys(pid for pid, _ in events):
        writer = Writer(str(path), 0, pid)
        for owner, event in events:
            if owner == pid:
                writer.write(event)
        writer.close()
    return path


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "run.whyoom", EVENTS)


@pytest.mark.parametrize(
    "change", [bytes, gzip.compress, lambda data: data.replace(b"\n", b"\r\n"), lambda data: b"\xef\xbb\xbf" + data]
)
def test_what_was_written_is_read(path, change):
    path.write_bytes(change(path.read_bytes()))
    capture = read(path)
    assert (capture.header, list(capture), capture.damaged_lines) == (header(), EVENTS, 0)


def test_processes_are_merged_by_time_and_each_keeps_its_order(tmp_path):
    events = [(pid, ev.Free(time, 0)) for pid, time in [(7, 1), (8, 2), (8, 3), (7, 5), (7, 4), (9, 6), (8, 7)]]
    assert list(read(write(tmp_path / "run", events))) == events


def test_a_long_capture_is_read_whole_and_held_in_little_memory(tmp_path):
    events = [(7 + time // 50 % 3, ev.Alloc(time, time, 0, 512 + time % 9, 0, 1, 2)) for time in range(200_000)]
    events.append((7, ev.Holder(200_000, "\ud800", 1, None, 0, [1, 2])))
    path = write(tmp_path / "run", events)
    tracemalloc.start()
    capture = read(path)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert list(capture) == events
    assert held < 15 * MIB  # of some 50 as objects


def test_cut_at_any_byte_it_opens_up_to_the_last_whole_event(path):
    data = path.read_bytes()
    start = data.index(b"\n")
    for size in range(start, len(data) - 1):
        path.write_bytes(data[:size])
        whole = sum(
            line.endswith(b"]") and line.count(b"[") == line.count(b"]") for line in data[start:size].split(b"\n")
        )
        capture = read(path)
        assert (list(capture), capture.damaged_lines) == (EVENTS[: max(0, whole - 1)], 0)
        assert size % 50 or analyse(capture).verdict == "unknown"


def test_a_gzip_stream_that_was_cut_opens_too(path):
    path.write_bytes(gzip.compress(path.read_bytes())[:-40])
    events = list(read(path))
    assert 0 < len(events) < len(EVENTS)
    assert events == EVENTS[: len(events)]


@pytest.mark.parametrize(
    "line",
    [
        *('["a",1,2', '["a",1,2,0,"big",0,0,0]', '["f"]', "{}", "7", "[]", "[" * 100_000),
        *('["host-use",1,0,0,0,[3]]', '["host-use",1,0,0,0,[{"bytes":1}]]', '["fact",1,"host-growth",{}]'),
        *('["fact",1,"knob",3]', f'["doubt",1,"a","b",null,{10**400},null]'),
    ],
    ids=lambda line: line[:30],
)
def test_a_damaged_line_loses_nothing_else_but_rules_out_fits(path, line):
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:9], line, *lines[9:]]))
    capture = read(path)
    assert (list(capture), capture.damaged_lines, analyse(capture).verdict) == (EVENTS, 1, "unknown")


def test_events_and_fields_that_were_added_later_are_passed_over(path):
    path.write_text(path.read_text().replace('"exited",0]', '"exited",0,"more"]') + '["novelty",1000]\n')
    assert list(read(path)) == EVENTS


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"Traceback (most recent call last):\n", "not a whyoom capture"),
        (bytes(range(256)), "not a whyoom capture"),
        (b"\x1f\x8b" + bytes(50), "Cannot read"),
        (b'{"format": "whyoom-capture", "vers', "cut off or damaged"),
        (json.dumps({"format": ev.FORMAT, "version": 1, "cards": 3}).encode(), "cut off or damaged"),
        (json.dumps({"format": ev.FORMAT, "version": ev.VERSION + 1}).encode(), "Upgrade whyoom"),
        (None, "No such file"),
    ],
)
def test_unreadable_input_is_explained(tmp_path, content, words):
    if content is not None:
        (tmp_path / "input").write_bytes(content)
    with pytest.raises(WhyoomError, match=words):
        read(tmp_path / "input")


def test_a_version_1_capture_from_the_simulator_keeps_its_meaning():
    """Two Adam steps of Linear(64, 8192), ReLU and Linear(8192, 1) on a batch of 131,072, for an RTX 3080."""
    report = analyse(read(Path(__file__).with_name("version1.whyoom")))
    roles, main, hidden = report.devices[0].by_role, report.findings[0], 131_072 * 8192 * 4
    assert (report.verdict, report.oom.phase, report.oom.requested) == ("oom", "backward", hidden)
    assert (main.cause, main.where, main.holders[0].count, main.holders[0].each) == (
        "activations",
        "train.py:9",
        3,
        hidden,
    )
    assert (roles.batch // MIB, roles.optimizer // MIB, roles.workspace) == (32, 4, 2 * 8_519_680)


def test_a_capture_from_the_portable_engine_keeps_its_meaning():
    """The same job. The peaks are those that the release which made the capture reported."""
    report = analyse(read(Path(__file__).with_name("portable.whyoom")))
    device, main = report.devices[0], report.findings[0]
    assert (report.engine, report.verdict, report.doubts) == ("portable", "oom", ())
    assert (device.peak_allocated, device.peak_reserved) == (12_944_149_504, 17_236_492_288)
    assert (main.cause, main.where) == ("activations", "train.py:5")


@pytest.mark.parametrize("sample", ["version1_recorded.whyoom", "version2.whyoom"])
def test_a_recording_of_each_version_keeps_its_meaning(sample):
    """On a null GPU of 1000 MiB, a loop keeps each step's result of 100 MiB. The figures are from torch's error."""
    capture = read(Path(__file__).with_name(sample))
    assert not capture.damaged_lines and ev.Fact not in {type(event) for _, event in capture}
    report = analyse(capture)
    oom, main = report.oom, report.findings[0]
    assert (oom.requested, oom.free, round(oom.allocated / MIB, 2), oom.step) == (100 * MIB, 58 * MIB, 928.25, 8)
    assert (report.devices[0].peak_reserved, main.cause, main.growth.variable) == (
        942 * MIB,
        "growing-container",
        "kept",
    )
    assert (report.knobs[0].value, report.host.lines[0].where, report.host.lines[0].bytes) == (
        4,
        "train.py:4",
        40_000_000,
    )


@pytest.mark.parametrize(
    ("kind", "data", "event"),
    [
        ("simulated", {}, ev.Simulated(5)),
        ("unwritten", {"steps": 3}, ev.Unwritten(5, 3)),
        ("refusal", {}, ev.Refusal(5)),
        (
            "kernel-stack",
            {"stack": 65536, "name": "k", "library": "ops.so", "cards": [0], "where": None},
            ev.KernelStack(5, "ops.so", "k", 65536, [0], None),
        ),
        (
            "host-growth",
            {"where": None, "holder": "h", "bytes_now": 1, "bytes_final": 9, "bytes_per_step": 2, "levels_off": True},
            ev.HostGrowth(5, None, "h", 1, 9, 2, True),
        ),
    ],
)
def test_the_facts_that_those_samples_lack_are_upgraded_too(tmp_path, kind, data, event):
    assert list(read(write(tmp_path / "run", [(1, ev.Fact(5, kind, data))]))) == [(1, event)]
