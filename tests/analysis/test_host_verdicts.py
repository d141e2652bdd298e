"""How the host's need bears on the verdict."""

from scripted import training

from whyoom.core.capture.events import Ended, HostGrowth, HostUse
from whyoom.core.units import GIB, MIB


def job(activations=GIB):
    return training(weights=MIB, activations=activations)


def holds(job, size, *, unfilled=0, rest=GIB // 4, line=7):
    array = {"where": f"/job/train.py:{line}", "source": "x = np.zeros(n)", "library": None, "name": None}
    array |= {"is_copy": False, "bytes": size, "count": 1, "unfilled": unfilled, "shape": [size], "dtype": "uint8"}
    job.add(HostUse, rest, size, unfilled, [array])
    return job


def grows(job, now, final, per_step=MIB):
    job.add(HostGrowth, "/job/train.py:7", "replay", now, final, per_step, final is not None)
    return job


def test_only_a_given_capacity_changes_the_verdict():
    large = holds(job(), 20 * GIB)
    alone = large.report(machine_ram=8 * GIB)
    assert (alone.verdict, alone.oom, alone.findings[-1].cause) == ("fits", None, "host-ram")
    assert not [each for each in large.report(machine_ram=64 * GIB).findings if each.cause == "host-ram"]
    assert [large.report(ram=size * GIB).verdict for size in (16, 21, 32)] == ["oom", "tight", "fits"]
    failed = large.report(ram=16 * GIB)
    assert (failed.oom.device, failed.oom.forecast, failed.findings[0].where) == ("host", False, "train.py:7")


def test_a_buffer_that_is_not_yet_written_fails_later():
    report = holds(job(), 20 * GIB, unfilled=20 * GIB, rest=GIB).report(ram=11 * GIB)
    assert report.oom.forecast and "50% full" in report.oom.when


def test_processes_add_up_only_while_they_overlap():
    together = holds(job(), GIB, rest=0)
    for together.pid in (2, 3):
        holds(together, 2 * GIB, rest=0).add(Ended)
    assert together.report().host.peak == 3 * GIB


def test_growth_is_counted_once_and_told_when_the_gpu_fails_first():
    growing = grows(grows(holds(job(20 * GIB), GIB, rest=GIB), GIB // 2, 50 * GIB), GIB, 60 * GIB)
    for report in (growing.report(machine_ram=500 * GIB), growing.report(ram=16 * GIB)):
        assert report.host.peak == 61 * GIB and report.oom.device == 0
        assert [(line.name, line.bytes) for line in report.host.lines] == [("`replay`", 60 * GIB)]
        assert [each.bytes for each in report.findings[1:] if each.cause == "host-ram"] == [60 * GIB]


def test_endless_growth_is_never_a_plain_fit():
    growing = grows(holds(job(), GIB), GIB, None)
    assert growing.report(ram=16 * GIB, outcome=("stopped", None)).verdict == "tight"
    assert growing.report(ram=16 * GIB).verdict == "fits"  # it ran to its end
