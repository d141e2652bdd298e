"""Whatever the input, `explain` answers or refuses clearly. WHYOOM_FUZZ=N tries N times as many mutations."""

import contextlib
import gzip
import json
import os
import pickle
import random
import re
import tracemalloc

import pytest
from oom_samples import DAMAGE, FULL, TRACEBACK, old
from snapshot_samples import entry, two_devices
from support import ROOT

import whyoom
from whyoom.core.units import MIB
from whyoom.importers.snapshots import unpickling
from whyoom.report.json import dumps

ROUNDS = 150 * int(os.environ.get("WHYOOM_FUZZ", "1"))
CAPTURE = (ROOT / "tests/capture/version1.whyoom").read_bytes()
CAPTURES = [path.read_bytes() for path in sorted((ROOT / "tests/capture").glob("*.whyoom"))]
LOGS = sorted((ROOT / "tests/importers/logs").iterdir())
SNAPSHOT = pickle.dumps(two_devices(), 4)
TEXT = b"X" + (4091).to_bytes(4, "little") + b"x" * 4091
ODD = [None, -1, 0, 1, 1 << 62, 1 << 80, -(1 << 80), 0.5, "", "oom", "\x1b[2J", [], {}, [[]], [None], True]
NUMBERS = [
    b"0",
    b"-1",
    b"1",
    b"99",
    b"9" * 18,
    b"9" * 400,
    b"1e999",
    b"NaN",
    b"0.5",
    b"null",
    b"1,1",
    b"1.",
    b'"\\ud800"',
]


def packed(start, filler, megabytes):
    return gzip.compress(start) + gzip.compress(filler * (MIB // len(filler))) * megabytes


def repeats(count):
    return pickle.dumps({"segments": [{"address": 0, "blocks": [{"size": 1, "state": "inactive"}] * count}] * count})


REFUSED = {
    "empty": (lambda: b"", "is empty"),
    "empty gzip": (lambda: gzip.compress(b""), "is empty"),
    "cut gzip": (lambda: gzip.compress(SNAPSHOT)[:200], "cut off"),
    "corrupt gzip": (lambda: b"\x1f\x8b" + bytes(50), "gzip data is damaged"),
    "random": (lambda: random.Random(0).randbytes(9999), "is binary"),
    "zeros": (lambda: packed(b"", b"\0", 2000), "is binary"),
    "library": (lambda: b"\x7fELF CUDA out of memory", "whyoom scan"),
    "checkpoint": (lambda: b"PK\x03\x04", "torch.save"),
    "cut pickle": (lambda: SNAPSHOT[:-9], "cut off"),
    "other pickle": (lambda: pickle.dumps({"weights": [1.0]}), "not a PyTorch memory snapshot"),
    "unused GPU": (lambda: pickle.dumps({"segments": [], "device_traces": [[]]}), "no GPU memory"),
    "memo index": (lambda: b"\x80\x04Nr\xff\xff\xff\x7f.", "damaged"),
    "claimed length": (lambda: b"\x80\x04X\xff\xff\xff\x7f.", "damaged"),
    "open marks": (lambda: b"\x80\x04" + b"(" * MIB, "nests deeper"),
    "nested lists": (lambda: b"\x80\x04" + b"]" * MIB + b"a" * MIB, "limit"),
    "nested key": (lambda: b"\x80\x04})" + b"\x85" * MIB + b"Ns.", "far more memory"),
    "many dictionaries": (lambda: packed(b"\x80\x04]", b"}a", 2000), "far more memory"),
    "gzip bomb": (lambda: packed(b"\x80\x04", TEXT, 2000), "200 times"),
    "repeated parts": (lambda: repeats(20_000), "repeats its own parts"),
    "capture of blank lines": (lambda: packed(CAPTURE, b" " * 1023 + b"\n", 2000), "damaged lines|200 times"),
    "capture with a wrong card": (lambda: CAPTURE.replace(b"[8, 6]", b'["8", 6]'), "header is cut off or damaged"),
    "capture with an endless line": (lambda: CAPTURE + b"[" * 17 * MIB, "over 16 MiB"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused_in_little_memory(tmp_path, name):
    make, words = REFUSED[name]
    (tmp_path / "input").write_bytes(make())
    tracemalloc.start()
    try:
        with pytest.raises(whyoom.WhyoomError, match=words):
            whyoom.explain(tmp_path / "input")
        assert tracemalloc.get_traced_memory()[1] < 80 * MIB
    finally:
        tracemalloc.stop()


def test_a_snapshot_has_a_time_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(unpickling, "MOST_SECONDS", -1)
    (tmp_path / "input").write_bytes(SNAPSHOT)
    with pytest.raises(whyoom.WhyoomError, match="seconds to read"):
        whyoom.explain(tmp_path / "input")


def mutated(data, chance):
    for _ in range(chance.randint(1, 4)):
        start = chance.randrange(len(data) + 1)
        end = start + chance.choice([0, 1, 1, 1, 4, 40])
        other = chance.randrange(len(data) + 1)
        data = data[:start] + chance.choice([b"", chance.randbytes(1), data[other : other + 30]]) + data[end:]
    return data


def renumbered(data, chance):
    numbers = list(re.finditer(rb"\d+(?:\.\d+)?", data))
    for match in sorted(chance.sample(numbers, chance.randint(1, 3)), key=lambda match: -match.start()):
        data = data[: match.start()] + chance.choice(NUMBERS) + data[match.end() :]
    return data


def a_log(chance):
    text = TRACEBACK + chance.choice([FULL, old(1, 9.78, 1, 0.1, 1.2), "MPS allocated: 1 GB, other allocations: 2 GB"])
    data = chance.choice(list(DAMAGE.values()))(text)
    return chance.choice(
        [mutated(data if isinstance(data, bytes) else data.encode(), chance), renumbered(text.encode(), chance)]
    )


def another_kind_of_log(chance):
    data = b"".join(path.read_bytes() for path in chance.sample(LOGS, chance.randint(1, 2)))
    return chance.choice([mutated, renumbered])(data + b"1 2 3", chance)


def a_snapshot(chance):
    snapshot = two_devices()
    snapshot["device_traces"][1] += [entry("oom", 1, 70)] * chance.randint(0, 1)
    if chance.random() < 0.3:
        return mutated(pickle.dumps(snapshot, chance.randrange(6)), chance)
    for _ in range(chance.randint(1, 2)):
        part = snapshot
        while True:
            key = chance.choice(list(part) if isinstance(part, dict) else range(len(part)))
            if not isinstance(part[key], list | dict) or not part[key] or chance.random() < 0.03:
                break
            part = part[key]
        part[key] = json.loads(json.dumps(chance.choice(ODD)))
    return pickle.dumps(snapshot)


def a_capture(chance):
    return chance.choice([mutated, renumbered])(chance.choice(CAPTURES), chance)


@pytest.mark.parametrize("make", [a_log, another_kind_of_log, a_snapshot, a_capture])
def test_mutations(tmp_path, make):
    path, answered = tmp_path / "input", 0
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        data = make(chance)
        path.write_bytes(mutated(gzip.compress(data, mtime=0), chance) if seed % 10 == 0 else data)
        with contextlib.suppress(whyoom.WhyoomError):
            report = whyoom.explain(path)
            assert "\x1b" not in str(report), seed
            assert json.loads(dumps(report), parse_constant=pytest.fail)["schema"] == 1
            answered += 1
    assert answered > ROUNDS // 10
