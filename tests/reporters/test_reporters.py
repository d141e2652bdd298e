import io
import json
import subprocess
import sys

import pytest
from analysis.scripted import training

from whyoom.core.units import GIB, MIB
from whyoom.report import Device, Finding, Oom, Report
from whyoom.report.json import dumps
from whyoom.report.terminal import print_report, printable


class Terminal(io.StringIO):
    def isatty(self):
        return True


def printed(report, stream):
    print_report(report, stream)
    stream.seek(0)
    return stream.read()


@pytest.fixture
def report():
    return training(weights=10 * MIB, activations=12 * GIB, steps=1).report()


def test_the_answer_comes_first_and_all_fits_one_screen(report):
    lines = str(report).splitlines()
    assert lines[0] == "Does not fit on the Test Card (10.0 GiB). Needs about 12.3 GiB."
    assert lines[1] == "Fails in the first PPO update, at train.py:5, asking for 6.00 GiB."
    assert "2 x 6.00 GiB  [1000, 99] float32  net.0 (Linear), net.1 (Linear)" in str(report)
    assert max(map(len, lines)) <= 80
    assert len(lines) <= 40


def test_colour_is_for_terminals_that_want_it(report, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[" in printed(report, Terminal())
    assert "\x1b" not in printed(report, io.StringIO())
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in printed(report, Terminal())


def test_an_ascii_stream_gets_ascii_bars_and_names():
    report = training(weights=MIB, activations=12 * GIB, file="/job/größe.py").report()
    text = printed(report, io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    assert "#" * 20 in text
    assert "gr\\xf6\\xdfe.py:5" in text


def test_the_users_text_never_reaches_the_terminal_as_escapes():
    name = "a\x1b[2J\x9b\r\N{RIGHT-TO-LEFT OVERRIDE}\udc80b"
    report = training(weights=MIB, activations=12 * GIB, file=name, module=name, source=name, owner=name).report()
    assert printable(name) == "a\\x1b[2J\\x9b\\r\\u202e\\udc80b"
    assert printable(name) in str(report)
    assert all(line.isprintable() for line in (str(report) + dumps(report)).split("\n"))


def test_the_json_has_every_key_of_the_contract(report):
    data = json.loads(dumps(report))
    device, finding = data["devices"][0], data["findings"][0]
    contract = [
        (data, "schema verdict devices host oom findings notes"),
        (device, "index name capacity needed uncertainty peak_allocated peak_reserved peak_total processes by_role"),
        (device["by_role"], "weights gradients optimizer activations batch resident temporaries workspace"),
        (data["host"], "capacity peak"),
        (data["oom"], "device requested allocated reserved free capacity process others where phase step forecast"),
        (finding, "cause bytes device where summary advice basis"),
        (finding["advice"][0], "text changes_results verified_peak"),
    ]
    for part, keys in contract:
        assert set(keys.split()) <= set(part)
    assert (data["schema"], data["verdict"], data["host"]["peak"]) == (1, "oom", None)


def test_a_report_that_knows_little_still_reads():
    finding = Finding(cause="unknown", summary="The text does not show it.")
    report = Report(verdict="oom", devices=(Device(index=0),), oom=Oom(requested=GIB), findings=(finding,))
    assert (
        str(report)
        == "Does not fit on the GPU.\nFails asking for 1.00 GiB.\n\nWhy: unknown. The text does not show it."
    )


def test_reporters_load_neither_the_analysis_nor_torch():
    code = "import sys, whyoom.report.terminal, whyoom.report.json; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "whyoom.analysis", "whyoom.core.allocator"} & set(loaded)
