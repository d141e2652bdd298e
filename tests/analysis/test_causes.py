import pytest
from analysis.scripted import Job, training

from whyoom.core.capture import events as ev
from whyoom.core.units import GIB, MIB
from whyoom.report import ByRole


def causes(report):
    return [finding.cause for finding in report.findings]


@pytest.mark.parametrize(
    ("sizes", "cause", "line"),
    [
        ({"weights": MIB, "activations": 12 * GIB}, "activations", 5),
        ({"weights": 4 * GIB, "activations": 20 * MIB}, "model-state", None),
        ({"weights": MIB, "activations": 2 * GIB, "resident": 9 * GIB}, "resident-data", 3),
        ({"weights": MIB, "activations": 22 * GIB}, "huge-tensor", 5),
    ],
)
def test_the_main_cause_and_its_line(sizes, cause, line):
    main = training(**sizes).report().findings[0]
    assert main.cause == cause
    assert line is None or main.where == f"train.py:{line}"


def test_a_buffer_that_stays_is_data_however_large():
    assert causes(training(weights=MIB, activations=GIB, resident=40 * GIB, steps=5).report())[0] == "resident-data"


def test_the_model_leads_only_if_the_smallest_batch_would_fail():
    assert causes(training(weights=3 * GIB, activations=4 * GIB).report()) == ["activations", "model-state"]
    assert causes(training(weights=4 * GIB, activations=4 * GIB).report())[0] == "model-state"


@pytest.mark.parametrize("phase", ["optimizer", "update"])
def test_a_temporary_for_each_weight_is_no_growth(phase):
    job, sizes = Job(), [GIB // 2, GIB // 4] * 8
    for size in sizes:
        job.alloc(size, "upload", line=2, tag="weights")
    for _ in range(5):
        with job.phase(phase):
            job.free(*[job.alloc(size, "op", line=7) for size in sizes])
    report = job.report()
    assert report.verdict == "oom" and "growing-container" not in causes(report)


def test_an_input_that_is_made_once_is_still_the_batch():
    job = Job()
    job.alloc(6 * GIB, "factory", dims=[64, 3, 99], line=2)
    for _ in range(5):
        result = job.alloc(5 * GIB, dims=[64, 99], module="net.0")
        with job.phase("backward"):
            job.free(result)
    report = job.report()
    assert (report.devices[0].by_role.resident, causes(report)) == (0, ["activations"])


def test_gaps_of_a_few_megabytes_are_not_fragmentation():
    job = Job()
    for line in range(3):
        job.alloc(11 * MIB, line=line)
    job.alloc(10 * GIB - 34 * MIB)
    assert job.report().verdict == "oom" and "fragmentation" not in causes(job.report())


def test_the_failure_is_placed_in_the_frameworks_phases():
    report = training(weights=GIB, activations=8 * GIB).report()
    assert (report.oom.when, report.oom.phase, report.oom.step) == (
        "in the first PPO update, in backward",
        "backward",
        1,
    )
    plain = training(weights=GIB, activations=8 * GIB, owner=None).report()
    assert plain.oom.when == "in the first training step, in backward"


def test_the_batch_is_read_from_the_shapes():
    report = training(weights=100 * MIB, activations=16 * GIB, batch=1000, steps=1).report()
    assert report.devices[0].batch_size == 1000


def test_fragmentation_comes_with_advice_that_was_replayed():
    def job(options):
        job = Job()
        job.add(ev.Configure, options)
        job.free(job.alloc(6 * GIB))
        job.alloc(100 * MIB)
        job.alloc(6 * GIB)
        return job

    report = job("").report()
    assert causes(report)[0] == "fragmentation"
    assert report.next_command == "whyoom fix train.py"
    assert report.findings[0].advice[0].change.value == "expandable_segments:True"
    assert job("expandable_segments:True").report().verdict == "fits"


def test_other_programs_are_the_main_cause_only_if_the_job_fits_without_them():
    assert causes(training(weights=MIB, activations=8 * GIB).report(in_use=3 * GIB))[0] == "other-processes"
    assert causes(training(weights=MIB, activations=12 * GIB).report(in_use=3 * GIB)) == [
        "activations",
        "other-processes",
    ]


@pytest.mark.parametrize("from_environment", [False, True])
def test_a_cap_is_told_from_the_card(from_environment):
    job = Job()
    if from_environment:
        job.add(ev.Configure, "per_process_memory_fraction:0.5")
    else:
        job.add(ev.Fraction, 0, 0.5, job.site("op", line=7))
    job.alloc(6 * GIB)
    report = job.report()
    assert (causes(report)[0], report.devices[0].needed) == ("memory-cap", 12 * GIB)
    assert report.findings[0].where == (None if from_environment else "train.py:7")


def test_many_contexts_are_not_blamed_on_tensors():
    job = Job()
    for job.pid in range(1, 12):
        job.context(GIB)
        job.alloc(MIB, "upload", tag="weights")
    assert causes(job.report())[0] in ("outside-allocator", "worker-contexts")


def test_roles_follow_tags_origins_and_lifetimes():
    job, unit = Job(), 20 * MIB
    job.alloc(1 * unit, "upload", tag="weights")
    job.alloc(2 * unit, "upload", line=2)  # a data set
    job.alloc(3 * unit, "workspace")
    for step in range(3):
        batch = job.alloc(4 * unit, "upload", line=3)
        mask = job.alloc(5 * unit, "op", line=4)  # not in the graph, but saved for backward
        result = job.alloc(6 * unit, "graph", line=5)
        with job.phase("backward"):
            gradient = job.alloc(7 * unit, "backward", line=5)
            if step == 2:
                job.free(job.alloc(8 * unit, "scratch"))
            job.free(mask, result)
        job.add(ev.Tag, gradient, "gradients", None)
        job.free(batch, gradient)
    device = job.report().devices[0]
    sizes = {
        "weights": 1,
        "resident": 2,
        "workspace": 3,
        "batch": 4,
        "activations": 11,
        "gradients": 7,
        "temporaries": 8,
    }
    assert device.by_role == ByRole(**{role: size * unit for role, size in sizes.items()})
