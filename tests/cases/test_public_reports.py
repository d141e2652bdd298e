"""Public reports, rebuilt in examples/. The peaks are those of the null GPU."""

import pytest
from support import ROOT, reported

from whyoom.core.units import GIB

pytestmark = pytest.mark.long
RTX_3080 = ("--gpu", "rtx3080")


def case(name, *options, args=(), **env):
    return reported("simulate", *options, name, *args, cwd=ROOT / "examples", env=env, timeout=900)


@pytest.mark.parametrize(
    ("name", "options", "cause", "peak"),
    [
        ("validation_without_no_grad", ("--memory", "5930MiB"), "unneeded-autograd", 7_138_800_640),
        ("loss_history_leak", RTX_3080, "retained-graph", 38_675_445_248),
        ("ppo_camera_flatten_copy", RTX_3080, "resident-data", 14_963_425_792),
        ("dqn_deque_on_gpu", RTX_3080, "growing-container", None),
    ],
)
def test_the_cause_is_named_and_its_remedy_fits(name, options, cause, peak):
    run = case(f"cases/{name}.py", *options)
    assert (run.json["verdict"], run.json["findings"][0]["cause"]) == ("oom", cause), run
    assert peak is None or run.json["devices"][0]["needed"] == pytest.approx(peak, rel=0.2)
    fixed = case(f"cases/{name}.py", *options, FIX=1)
    assert fixed.json["verdict"] == "fits", fixed


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("gat_dense_pairs", ("--gpu", "v100-32gb"), "activations"),
        ("fragmented_segment", ("--memory", "16148MiB"), "fragmentation"),
    ],
)
def test_the_main_cause(name, options, cause):
    run = case(f"cases/{name}.py", *options)
    assert (run.json["verdict"], run.json["findings"][0]["cause"]) == ("oom", cause), run


def test_many_small_tensors_fail_at_the_reported_figures():
    run = case("cases/many_small_tensors.py", "--memory", "6144MiB", "--overhead", "1060MiB")
    assert run.json["findings"][0]["cause"] == "growing-container", run
    assert [round(run.json["oom"][key] / GIB, 2) for key in ("allocated", "reserved")] == [4.88, 4.96]


@pytest.mark.parametrize(("args", "second"), [((), "host-ram"), (("--buffer-on-device",), "growing-container")])
def test_critics_and_replay_buffer_are_two_findings(args, second):
    smaller = ("--constants", "2700", "--batch-size", "32", "--capacity", "100000", "--steps", "1000000")
    run = case("pearl_like.py", *RTX_3080, "--ram", "32GiB", args=(*smaller, *args))
    assert [finding["cause"] for finding in run.json["findings"]][:2] == ["activations", second], run
    assert run.json["devices"][0]["batch_size"] == 32
