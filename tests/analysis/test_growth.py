import pytest
from analysis.scripted import Job, training

from whyoom.core.capture import events as ev
from whyoom.core.capture.migration import upgraded
from whyoom.core.units import GIB, MIB


def forward(job, sizes):
    job.add(ev.Phase, "forward", True, None)
    blocks = [job.alloc(size, line=5, module=f"net.{layer}") for layer, size in enumerate(sizes)]
    job.add(ev.Phase, "forward", False, None)
    return blocks


def fact(job, kind, **data):
    """As version 1 of the capture says it."""
    job.add(lambda time: upgraded(ev.Fact(time, kind, data)))


def growing(steps_left, **more):
    """A job that has kept 2 MiB for each of 100 steps, when its loop is ended."""
    job = training(weights=20 * MIB, activations=40 * MIB)
    kept = [job.alloc(2 * MIB, "upload", line=8) for _ in range(100)]
    extra = min(steps_left or 10**6, more.get("steps_to_full", 10**6)) * 2 * MIB
    loop = {"step": 100, "steps_left": steps_left}
    growth = {"bytes_per_step": 2 * MIB, "bytes_to_come": extra, "peak": 240 * MIB, "loop": "/job/train.py:7"}
    fact(job, "growth", holder="replay", blocks=kept, **loop, **growth, **more)
    fact(job, "skipped-peak", extra=extra)
    fact(job, "cut", where="/job/train.py:7", **loop)
    return job.report()


def test_growth_that_fills_the_card_in_time_is_a_forecast_failure():
    report = growing(10_000)
    assert (report.verdict, report.oom.forecast, report.oom.where) == ("oom", True, "train.py:8")
    assert report.oom.step == pytest.approx((10 * GIB - GIB // 4 - 40 * MIB) / (2 * MIB), rel=0.01)
    assert report.devices[0].needed == pytest.approx(10_100 * 2 * MIB + GIB // 4, rel=0.01)
    main = report.findings[0]
    assert (main.cause, main.growth.variable, main.growth.bytes_per_step) == ("growing-container", "replay", 2 * MIB)
    assert "Will fail near step" in str(report)


@pytest.mark.parametrize("limits", [{"steps_left": 1000}, {"steps_left": 10**6, "steps_to_full": 1000}])
def test_growth_that_ends_first_is_counted_and_raises_no_alarm(limits):
    report = growing(**limits)
    assert (report.verdict, report.findings) == ("fits", ())
    assert report.devices[0].needed > 1100 * 2 * MIB


def test_an_unknown_length_states_its_horizon():
    assert any("1,000,000 more steps" in note for note in growing(None, horizon=10**6).notes)


@pytest.mark.parametrize(("used", "cause"), [(False, "retained-graph"), (True, "activations")])
def test_graphs_that_pile_up_are_a_leak_unless_backward_uses_them(used, cause):
    job = Job()
    blocks = [block for _ in range(60) for block in forward(job, [100 * MIB] * 2)]
    if used:
        with job.phase("backward"):
            job.free(*blocks)
    assert job.report().findings[0].cause == cause


def test_detached_results_are_a_growing_container():
    job = Job()
    blocks = [block for _ in range(60) for block in forward(job, [100 * MIB] * 2)]
    job.add(ev.Holder, "outputs", 60, None, 0, blocks[-4:])
    main = job.report().findings[0]
    assert (main.cause, main.growth.variable, main.growth.bytes_per_step) == ("growing-container", "outputs", 200 * MIB)


def test_a_rollout_that_is_trained_on_is_resident_data():
    job = Job()
    for _ in range(2):
        rollout = [job.alloc(200 * MIB, "upload") for _ in range(60)]
        for _ in range(4):
            with job.phase("backward"):
                job.free(job.alloc(MIB, "backward"))
        job.free(*rollout)
    assert job.report().findings[0].cause == "resident-data"


@pytest.mark.parametrize(("in_training", "cause"), [(GIB, "unneeded-autograd"), (11 * GIB, None)])
def test_unneeded_autograd_is_the_main_cause_only_if_the_rest_fits(in_training, cause):
    job = training(weights=MIB, activations=in_training)
    job.current_phase = "evaluation"
    job.free(*forward(job, [GIB] * 12))
    report = job.report()
    assert report.oom.when.startswith("in evaluation" if cause else "in the first PPO update")
    found = next(each for each in report.findings if each.cause == "unneeded-autograd")
    assert "no_grad" in found.advice[0].code
    assert report.findings[0].cause == (cause or "live-tensors")


def test_a_pass_is_the_same_waste_after_ddp_has_renamed_its_modules():
    job = training(weights=MIB, activations=GIB)
    job.current_phase = "evaluation"
    for prefix, count in (("", 11), ("module.", 12)):
        with job.phase("forward"):
            saved = [job.alloc(GIB, line=20, module=f"{prefix}net.{layer}") for layer in range(count)]
        job.free(*saved)
    assert job.report().findings[0].cause == "unneeded-autograd"


@pytest.mark.parametrize(("uses_gpu", "verdict"), [(True, "unknown"), (False, "fits")])
def test_lines_that_never_ran_are_named(uses_gpu, verdict):
    job = training(weights=MIB, activations=GIB)
    fact(job, "unreached", arms=[["/job/train.py", 20, 22, uses_gpu]])
    report = job.report()
    assert report.verdict == verdict
    assert "train.py:20-22" in str(report)


@pytest.mark.parametrize("is_last", [True, False])
def test_a_crash_in_or_after_a_shortened_loop_leaves_no_verdict(is_last):
    job = training(weights=MIB, activations=GIB)
    fact(job, "cut", where="/job/train.py:7", step=5, steps_left=95, is_last=is_last)
    job.add(ev.Crashed, "IndexError", "list index out of range", "/job/train.py:30")
    report = job.report(outcome=("exited", 1))
    assert (report.verdict, report.exit_status, report.doubts[0].kind) == ("unknown", 3, "crash")
    assert "which may be why" in report.reason
