from dataclasses import replace

import pytest
from analysis.scripted import Job, training

from whyoom.analysis import analyse
from whyoom.core.capture import events as ev
from whyoom.core.catalog import gpus, overheads
from whyoom.core.units import GIB, MIB


def holding(size, context=0, uncertainty=0):
    job = Job()
    job.context(context, uncertainty)
    job.alloc(size)
    return job


@pytest.mark.parametrize(("size", "verdict", "status"), [(8, "fits", 0), (9, "tight", 0), (10, "oom", 1)])
def test_the_context_counts_and_its_doubt_makes_a_fit_tight(size, verdict, status):
    report = holding(size * GIB, context=GIB, uncertainty=GIB // 2).report(10 * GIB)
    assert (report.verdict, report.exit_status, report.devices[0].needed) == (verdict, status, (size + 1) * GIB)


def test_a_healthy_job_has_no_findings_until_it_passes_a_budget():
    job = training(weights=MIB, activations=4 * GIB)
    assert job.report().findings == ()
    assert job.report(budget=5 * GIB).exit_status == 0
    over = job.report(budget=3 * GIB)
    assert (over.verdict, over.exit_status, over.findings[0].cause) == ("fits", 1, "activations")


@pytest.mark.parametrize(
    ("outcome", "status", "words"),
    [
        (None, 3, "stops before"),
        (("interrupted", None), 130, "interrupted"),
        (("timed-out", None), 3, "time limit"),
        (("exited", 4), 3, "status 4"),
        (("exited", -9), 3, "SIGKILL"),
    ],
)
def test_an_unfinished_run_has_no_verdict_unless_it_already_failed(outcome, status, words):
    report = holding(GIB).report(outcome=outcome)
    assert (report.verdict, report.exit_status, report.devices[0].peak_allocated) == ("unknown", status, GIB)
    assert words in report.reason
    assert holding(11 * GIB).report(outcome=outcome).exit_status == 1


def test_a_crash_is_named():
    job = holding(GIB)
    job.add(ev.Crashed, "KeyError", "'lr'", "/job/train.py:9")
    assert job.report(outcome=("exited", 1)).reason == "The script crashed at train.py:9 with KeyError: 'lr'"
    assert job.report(outcome=("exited", 0)).verdict == "unknown"  # a worker that used the GPU


def test_unseen_memory_and_an_unused_gpu_never_fit():
    job = holding(GIB)
    job.add(ev.Note, "JAX uses the GPU too.", True)
    assert (job.report().verdict, job.report().reason) == ("unknown", "JAX uses the GPU too.")
    assert "without using the GPU" in Job().report().reason
    with_torch = Job()
    with_torch.add(ev.Simulated)
    assert with_torch.report().verdict == "fits" and "without using the GPU" in str(with_torch.report())


def test_a_refusal_is_the_verdict_only_if_the_script_dies_of_it():
    job = holding(6 * GIB)
    job.refuse(5 * GIB)
    survived = job.report()
    assert (survived.verdict, [finding.cause for finding in survived.findings]) == ("fits", ["live-tensors"])
    assert job.report(outcome=("exited", 1)).verdict == "oom"
    job.add(ev.Crashed, "OutOfMemoryError", "CUDA out of memory.", None)
    died = job.report(outcome=("exited", 1))
    assert (died.oom.requested, died.oom.allocated, died.devices[0].needed) == (5 * GIB, 6 * GIB, 11 * GIB)


def test_a_later_crash_is_not_blamed_on_a_refusal_that_was_survived():
    job = holding(6 * GIB)
    job.refuse(5 * GIB)
    with job.phase("backward"):
        job.alloc(MIB)
    job.add(ev.Crashed, "KeyError", "'lr'", None)
    assert job.report(outcome=("exited", 1)).verdict == "unknown"


def test_an_optional_workspace_shows_where_there_is_room_and_never_fails_a_job():
    job = holding(6 * GIB)
    job.free(job.alloc(5 * GIB, "optional"))
    small, large = job.report(13 * GIB // 2).devices[0], job.report(20 * GIB).devices[0]
    assert (small.verdict, small.needed, small.by_role.workspace) == ("fits", 6 * GIB, 0)
    assert (large.needed, large.by_role.workspace) == (6 * GIB, GIB)  # which is the most that is shown
    assert 0 < small.uncertainty < GIB // 4


def test_a_workspace_that_pins_a_segment_makes_it_tight():
    job = Job()
    job.free(job.alloc(5 * GIB, "optional"))
    job.alloc(20 * MIB)
    job.alloc(6 * GIB)
    assert job.report(10 * GIB).verdict == "tight"


def test_processes_share_a_card_and_cannot_flush_each_others_cache():
    def two(first_ends):
        job = Job()
        job.free(job.alloc(6 * GIB))
        if first_ends:
            job.add(ev.Ended)
        job.pid = 2
        job.alloc(6 * GIB)
        return job.report(10 * GIB)

    assert two(first_ends=True).verdict == "fits"
    report = two(first_ends=False)
    assert (report.oom.process, report.oom.others, report.devices[0].needed) == (0, 6 * GIB, 12 * GIB)
    assert [process.pid for process in report.devices[0].processes] == [1, 2]


def test_each_card_has_its_own_verdict():
    job = holding(GIB)
    job.alloc(11 * GIB, device=1)
    report = job.report(cards=3)
    assert [device.verdict for device in report.devices] == ["fits", "oom", "fits"]
    assert (report.verdict, report.oom.device, report.findings[0].device) == ("oom", 1, 1)


def test_notes_about_operators_are_said_once():
    job = holding(GIB)
    for text in (
        "No rule covers aten::cat, so beware.",
        "Other.",
        "No rule covers aten::sum.dim, so beware.",
        "Other.",
    ):
        job.add(ev.Note, text)
    assert job.report().notes[:2] == ("No rule covers aten::cat, aten::sum.dim, so beware.", "Other.")


@pytest.mark.parametrize(("mib", "verdict"), [(9500, "fits"), (9700, "tight"), (9800, "oom")])
def test_between_the_totals_that_drivers_give_it_is_tight(mib, verdict):
    job, card = Job(), gpus.find("rtx3080")  # 9,872 to 10,015 MiB
    job.context(*overheads.context(card))
    job.alloc(mib << 20)
    capture = job.capture()
    report = analyse(replace(capture, header=replace(capture.header, cards=[card])))
    assert (report.verdict, report.oom is None) == (verdict, verdict != "oom")
    assert ("May not fit" in str(report) and "--memory" in report.reason) == (verdict == "tight")


@pytest.mark.parametrize(("workspace", "verdict"), [(GIB, "fits"), (4 * GIB, "tight")])
def test_a_huge_workspace_needs_more_to_spare(workspace, verdict):
    """The proportions of timm's volo_d5_448, which failed on a real card with an eighth of it to spare."""
    job = Job()
    job.free(job.alloc(workspace, "optional"))
    job.alloc(35 * GIB // 4)
    assert job.report(10 * GIB).verdict == verdict


@pytest.mark.parametrize(("workspace", "verdict"), [(0, "oom"), (4 * GIB, "tight")])
def test_gaps_are_a_firm_failure_only_if_no_workspace_could_move_them(workspace, verdict):
    job = Job()
    if workspace:
        job.free(job.alloc(workspace, "optional"))
    job.free(job.alloc(6 * GIB))
    job.alloc(GIB)  # which pins the large segment, unless the workspace left a smaller one
    job.alloc(11 * GIB // 2)
    report = job.report(10 * GIB)
    assert report.verdict == verdict
    assert "expandable_segments:True" in str(report)
