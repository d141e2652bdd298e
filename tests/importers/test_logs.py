import gzip
import json
import tracemalloc

import pytest
from oom_samples import (
    DAMAGE,
    FULL,
    FULL_FIGURES,
    PREFIXES,
    TRACEBACK,
    chopped,
    figures,
    log_of,
    new,
    old,
    prefixed,
    report_on,
)
from support import ROOT

from whyoom.core.inputs import PIECE, opened
from whyoom.core.units import GIB, MIB
from whyoom.importers import logs

SHARED = ROOT.parent / "shared/messages/messages.json"
WHERE = "/home/ada/rl/net.py:57"
RETRY = "memory allocation failed with OOM on device 0 while trying to allocate 99 bytes (free: 1, total: 999).\n"
CHATTER = "step 1200 | loss 0.4312 | memory: 5120 | lr 3e-4\n"


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_log_reads_the_same(damage):
    oom = report_on(DAMAGE[damage](TRACEBACK + FULL)).oom
    assert (figures(oom), oom.device, oom.where) == (FULL_FIGURES, 2, WHERE)
    assert oom.source == "features = self.image(obs)"


def test_a_line_may_break_anywhere():
    for width in range(20, 140):
        assert figures(report_on(chopped(TRACEBACK + FULL, width)).oom) == FULL_FIGURES, width
        assert width < 30 or report_on(chopped(TRACEBACK + FULL, width)).oom.where == WHERE, width


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_prefix_before_or_after_wrapping(prefix):
    oom = report_on(prefixed(TRACEBACK + FULL, prefix)).oom
    assert (figures(oom), oom.where, oom.source) == (FULL_FIGURES, WHERE, "features = self.image(obs)")
    for width in range(31, 120, 4):
        assert figures(report_on(prefixed(chopped(FULL, width), prefix)).oom) == FULL_FIGURES, width
    assert figures(report_on(chopped(prefixed(FULL, prefix), 80)).oom) == FULL_FIGURES


def test_a_cut_message_gives_no_wrong_figure_or_cause():
    for text in [FULL[:end] for end in range(45, len(FULL))] + [FULL[start:] for start in range(130)]:
        report = report_on(text)
        given = figures(report.oom)
        if text.startswith("torch"):  # cut at the front, a number may have lost its first digits
            assert all(got in (None, want) for got, want in zip(given[:-1], FULL_FIGURES, strict=False)), text
        assert report.findings[0].cause in ("unknown", "live-tensors", "huge-tensor" * (not text.startswith("t"))), text


def test_ranks_that_fail_at_once_are_told_apart():
    crowded = new(1, 23.5, 3, 0.5, 3.25, process=3.75, others=[19.25], device=1)
    one = prefixed(TRACEBACK + chopped(FULL, 70), "[rank2]: ").splitlines()
    two = prefixed(TRACEBACK.replace("57", "61") + chopped(crowded, 70), "[rank1]: ").splitlines()
    mixed = [line for pair in zip(one, [*two, ""], strict=False) for line in pair]
    report = report_on("\n".join([*mixed, "[rank0]: RuntimeError: NCCL error: unhandled cuda error"]))
    assert figures(report.oom) == FULL_FIGURES
    assert [device.index for device in report.devices] == [1, 2]
    assert [(each.device, each.cause, each.where[-2:]) for each in report.findings] == [
        (2, "live-tensors", "57"),
        (1, "other-processes", "61"),
    ]


def test_the_failure_that_ended_the_job_counts():
    survived = f"batch 512 failed: {old(9, 23.5, 18, 4, 18.5, device=2)}\n"
    for before in (RETRY, survived, survived + CHATTER * 1000):
        after = f"\n{RETRY}Job failed: CUDA out of memory\nRuntimeError: CUDA error: out of memory"
        assert figures(report_on(before + TRACEBACK + FULL + after).oom) == FULL_FIGURES


def test_a_kill_after_a_failure_that_was_survived():
    report = report_on(f"skipping a batch: {FULL}\nOut of memory: Killed process 7 (python)")
    assert [(each.device, each.cause) for each in report.findings] == [("host", "host-ram"), (2, "live-tensors")]


@pytest.mark.parametrize(
    ("traceback", "where", "source"),
    [
        (
            "OutOfMemoryError      Traceback (most recent call last)\nCell In[7], line 3\n      2 x = load()\n"
            "----> 3 y = net(x)\n\nFile ~/env/lib/python3.10/site-packages/torch/nn/modules/linear.py:114, in "
            "Linear.forward(self, input)\n--> 114     return F.linear(input)\n",
            "In[7]:3",
            "y = net(x)",
        ),
        (
            "<ipython-input-4-ab12> in <module>\n----> 9 fit()\n\n/content/model.py in fit(x)\n     20 a = 1\n"
            "---> 21 b = a @ a\n",
            "/content/model.py:21",
            "b = a @ a",
        ),
        (
            "╭── Traceback (most recent call last) ──╮\n│ /app/run.py:14 in main │\n│   13 │ a = 1 │\n"
            "│ ❱ 14 │ loss.backward() │\n╰───╯\n",
            "/app/run.py:14",
            "loss.backward()",
        ),
        ('  File "C:\\new\\train.py", line 5, in <module>\n    go()\n', "C:\\new\\train.py:5", "go()"),
        (TRACEBACK + "KeyError: 3\n" + CHATTER * 50, None, None),
    ],
)
def test_the_users_line(traceback, where, source):
    oom = report_on(traceback + FULL).oom
    assert (oom.where, oom.source) == (where, source)


@pytest.mark.parametrize(
    "text",
    [
        CHATTER,
        'try:\n    step()\nexcept MemoryError as e:\n    if "CUDA out of memory" in str(e):\n        pass',
        "GPU 0: 3.2 GiB free, 1.1 GiB reserved, 9 GiB cached",
        '"OOMKilled": false',
        "cuda execution failed with error 209",
        "RuntimeError: CUDA error: an illegal memory access was encountered",
    ],
)
def test_other_text_is_no_failure(text):
    assert log_of(text).failures == []


@pytest.mark.parametrize("shift", range(0, 700, 100))
def test_a_long_log_wherever_its_pieces_end(shift):
    lead = (RETRY * 20_000)[: PIECE - shift] + "\n"
    oom = report_on(lead + TRACEBACK + FULL + "\n" + RETRY * 9_000).oom
    assert (figures(oom), oom.where) == (FULL_FIGURES, WHERE)


@pytest.mark.parametrize("filler", [CHATTER, "x" * 64], ids=["lines", "one endless line"])
def test_memory_does_not_grow_with_the_log(tmp_path, filler):
    path = tmp_path / "long.gz"
    path.write_bytes(gzip.compress(filler.encode() * 20_000, 1) * 40 + gzip.compress(FULL.encode()))
    tracemalloc.start()
    with opened(path) as source:
        [failure] = logs.read(source).failures
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert failure.capacity == 23.5 * GIB
    assert peak < 12 * MIB


@pytest.mark.skipif(not SHARED.exists(), reason="needs the public messages")
@pytest.mark.parametrize(
    "damage",
    [str, DAMAGE["utf-16"], DAMAGE["json"], lambda text: prefixed(chopped(text, 61), PREFIXES[2])],
    ids=["as it is", "utf-16", "json", "wrapped under Ray"],
)
def test_public_messages(damage):
    for row in json.loads(SHARED.read_text()):
        report = report_on(damage(row["text"]))
        names = ("requested", "allocated", "reserved", "free", "total", "process", "others")
        assert figures(report.oom) == tuple(row["bytes"][name] for name in names), row["id"]
        assert row["cause"] in (None, report.findings[0].cause), row["id"]
        assert (report.oom.device == "host") == (row["backend"] == "host"), row["id"]
