"""`compare`, on captures whose differences are known by construction."""

import pytest
from scripted import Job
from support import ROOT, reported, whyoom

from whyoom.analysis import analyse
from whyoom.analysis.comparison import compare
from whyoom.core.units import MIB


def report(rows=100, workers=0):
    job = Job()
    job.context(300 * MIB)
    job.alloc(64 * MIB, "upload", tag="weights", line=2)
    job.alloc(rows * MIB, dims=[rows, MIB // 4], line=7, module="net.0")
    for job.pid in range(2, 2 + workers):
        job.context(300 * MIB)
    return analyse(job.capture())


def parts(result):
    return {(change.kind, change.name): change.after - change.before for change in result.changes}


def test_a_larger_batch_shows_by_role_module_and_line():
    result = compare(report(100), report(1600), ("a", "b"))
    names = [("role", "activations"), ("module", "net.0"), ("line", "train.py:7"), ("process", "main process")]
    assert parts(result) == dict.fromkeys(names, 1500 * MIB)
    assert "needs 1.46 GiB more" in str(result) and "[100, 262144] became [1600, 262144]" in str(result)


def test_workers_show_as_contexts():
    result = compare(report(workers=15), report(102), ("a", "b"))
    assert result.changes[0].growth == parts(result)["process", "other processes"] == -15 * 300 * MIB
    assert "16 became 1" in result.comparison.summary[1]


def test_a_capture_beside_itself():
    sample = next((ROOT / "tests" / "capture").rglob("*version*1*"))
    run = reported("compare", sample, sample)
    assert (run.status, run.json["changes"]) == (0, []) and "same GPU memory" in run.stdout, run


@pytest.mark.parametrize("text", ["", "RuntimeError: CUDA out of memory. Tried to allocate 20.00 MiB"])
def test_what_is_not_a_capture(tmp_path, text):
    (tmp_path / "log").write_text(text)
    run = whyoom("compare", "log", "log", cwd=tmp_path)
    assert run.status == 2 and "Traceback" not in run.stderr and "capture" in run.stderr, run
