"""Contexts as a cause, from captures written by hand."""

import runpy

from support import ROOT

from whyoom.core.units import GIB, MIB

Job = runpy.run_path(ROOT / "tests/analysis/scripted.py")["Job"]


def with_workers(count, tensors=8 * MIB):
    job = Job()
    job.context(300 * MIB)
    job.alloc(tensors, "upload")
    for job.pid in range(2, 2 + count):
        job.context(300 * MIB)
    return job


def test_contexts_that_fill_the_card_are_the_only_cause_of_waste():
    report = with_workers(10).report(2 * GIB)
    assert (report.verdict, report.findings[0].cause, report.findings[0].bytes) == (
        "oom",
        "worker-contexts",
        3000 * MIB,
    )
    assert "outside-allocator" not in [finding.cause for finding in report.findings]
    assert "10 x process, each" in str(report)
    assert "at most 5 workers" in report.findings[0].advice[-1].text
    assert [with_workers(count).report(2 * GIB).verdict for count in (5, 6)] == ["fits", "oom"]


def test_contexts_follow_when_the_job_fails_without_them_too():
    causes = [finding.cause for finding in with_workers(2, tensors=3 * GIB).report(2 * GIB).findings]
    assert "worker-contexts" in causes[1:]


def test_one_helper_in_a_healthy_job_is_no_finding():
    assert with_workers(1).report().findings == ()
