import pytest
import support
from recorded_jobs import MIB, line_of, printed, record

HEALTHY = """
import os, subprocess, sys, weakref
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
import torch
from torch import nn

net = nn.Sequential(nn.Linear(256, 2048), nn.ReLU(), nn.Linear(2048, 1)).cuda()
optimizer = torch.optim.Adam(net.parameters())
peaks = []
for rows in (1000, 4000, 1000):
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    batch = torch.randn(rows, 256, device="cuda")
    output = net(batch)
    output.square().mean().backward()
    optimizer.step()
    seen = weakref.ref(output)
    del output
    assert seen() is None
    peaks.append(torch.cuda.max_memory_allocated())
print("PEAK", max(peaks), torch.cuda.max_memory_reserved())

torch.cuda.memory._record_memory_history(stacks="python")
torch.empty(77, device="cuda")
print("OWN", *[e["size"] for e in torch.cuda.memory._snapshot()["device_traces"][0] if e["action"] == "alloc"])
torch.cuda.memory._record_memory_history(None)
try:
    torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    pass
child = "import torch; kept = torch.empty(30 << 20, dtype=torch.uint8, device='cuda')"
subprocess.run([sys.executable, "-c", child], env=os.environ | {"CUDA_VISIBLE_DEVICES": "2"}, check=True)
"""


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    pytest.importorskip("pynvml")
    card = {"mib": 4000, "overhead_mib": 300, "others_mib": 500, "count": 3}
    run = record(tmp_path_factory.mktemp("healthy"), HEALTHY, env=support.LASTING_WORKSPACES, **card)
    assert run.status == 0, run
    return run


def test_peaks_are_the_counters_although_the_script_resets_them(healthy):
    device = healthy.json["devices"][0]
    assert [device["peak_allocated"], device["peak_reserved"]] == printed(healthy, "PEAK")
    assert sum(device["by_role"].values()) == device["peak_allocated"]
    assert device["peak_total"] == device["peak_reserved"] + 800 * MIB
    assert device["processes"][0]["outside"] == 300 * MIB


def test_tensors_have_their_role_module_line_and_shape(healthy):
    device = healthy.json["devices"][0]
    large = [tensors for tensors in device["live_at_peak"] if tensors["bytes"] >= 4000 * 2048 * 4]
    assert {(each["role"], each["where"]) for each in large} == {("activations", line_of(HEALTHY, "net(batch)"))}
    assert {(each["module"], each["phase"]) for each in large} == {
        ("net.1", "update"), ("net.2", "backward"), ("net.1", "backward"),
    }  # fmt: skip
    assert device["batch_size"] == 4000
    assert device["by_role"]["workspace"] == 2 * 8_519_680
    assert device["by_role"]["weights"] > 2 * MIB
    assert device["by_role"]["optimizer"] == pytest.approx(2 * device["by_role"]["weights"], rel=0.05)  # whole blocks


def test_cards_are_the_physical_ones_that_any_process_used(healthy):
    assert [device["index"] for device in healthy.json["devices"]] == [1, 2]
    assert healthy.json["devices"][1]["peak_allocated"] == 30 * MIB


def test_the_scripts_own_history_is_as_without_us(healthy):
    assert printed(healthy, "OWN") == [77 * 4]
    assert "callback" not in healthy.stderr


def test_a_failure_that_the_script_survives_is_only_a_finding(healthy):
    assert healthy.json["verdict"] == "fits"
    assert [finding["where"] for finding in healthy.json["findings"]] == [line_of(HEALTHY, "1 << 40")]


KILLED = """
import ctypes, signal, time, torch
from torch import nn

class Voxelize(nn.Module):
    def forward(self, points):
        ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(3000 << 20))
        time.sleep(0.5)  # the kernel
        return points

points = Voxelize()(torch.zeros(10, device="cuda"))
try:
    torch.empty(900 << 20, dtype=torch.uint8, device="cuda")
except RuntimeError:
    signal.raise_signal(signal.SIGKILL)
"""


@pytest.mark.parametrize(
    "nvml", ["whole", *(pytest.param(mode, marks=pytest.mark.slow) for mode in ("container", "wsl", "mig", "absent"))]
)
def test_memory_outside_the_allocator_is_found_although_the_job_is_killed(tmp_path, nvml):
    pytest.importorskip("pynvml")
    run = record(tmp_path, KILLED, mib=4000, overhead_mib=300, nvml=nvml)
    assert run.status == 1, run
    oom, cause = run.json["oom"], run.json["findings"][0]
    assert (oom["requested"], oom["free"], oom["process"]) == (900 * MIB, 698 * MIB, 3302 * MIB)
    assert oom["where"] == line_of(KILLED, "900 << 20")
    assert cause["cause"] == "outside-allocator"
    assert cause["where"] in (line_of(KILLED, "the kernel"), line_of(KILLED, "Voxelize()("))
    assert any("NVML" in note for note in run.json["notes"]) == (nvml != "whole")


@pytest.mark.slow
def test_in_a_container_memory_taken_before_the_first_look_is_the_jobs(tmp_path):
    pytest.importorskip("pynvml")
    script = """
        import ctypes, torch
        ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(3000 << 20))
        torch.empty(900 << 20, dtype=torch.uint8, device="cuda")
    """
    run = record(tmp_path, script, mib=4000, overhead_mib=300, nvml="container")
    assert run.json["findings"][0]["cause"] == "outside-allocator", run


def test_without_a_gpu_it_points_to_simulate(tmp_path):
    support.write(tmp_path / "train.py", "open('ran', 'w')")
    run = support.whyoom("record", "-o", "run.whyoom", "train.py", cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert run.status == 2
    assert "whyoom simulate train.py" in run.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]


LONG = """
import time, torch
from torch import nn

net = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)).cuda()
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for step in range(11_001):
    rows = {9_000: 400_000, 11_000: 4_000_000}.get(step, 8)
    loss = net(torch.zeros(rows, 64, device="cuda")).sum()
    loss.backward()
    optimizer.step()
    if step == 10_000:
        print("PEAK", torch.cuda.max_memory_allocated())
        if not FAIL:
            break
"""


@pytest.mark.long
@pytest.mark.parametrize("fail", [False, True])
def test_a_long_run_is_written_in_part_and_keeps_a_late_peak(tmp_path, fail):
    run = record(tmp_path, LONG.replace("FAIL", str(fail)), "-o", "run.whyoom", mib=2500)
    device, line = run.json["devices"][0], line_of(LONG, "loss = net")
    assert run.status == fail, run
    assert (tmp_path / "run.whyoom").read_text().count('["a",') < 100_000  # of over 120,000
    assert run.json["notes"] == [] or fail
    assert device["holders"][0]["where"] == line
    if fail:
        assert (run.json["oom"]["step"], run.json["oom"]["where"]) == (11_001, line)
    else:
        assert [device["peak_allocated"]] == [sum(device["by_role"].values())] == printed(run, "PEAK")


SAME = """
import torch
from torch import nn

net = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3)).cuda()
weight = torch.randn(3, 1, 1, device="cuda", requires_grad=True)
history = []
for step in range(STEPS):
    images = torch.rand(ROWS, 3, 128, 128).to("cuda")
    scaled = images * weight
    features = net(scaled)
    loss = features.tanh().mean()
    END
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "rows", "end", "cause"),
    [(2, 128, "loss.backward()", "activations"), (400, 2, "history.append(loss)", "retained-graph")],
)
def test_cause_and_lines_are_those_of_a_simulation(tmp_path, steps, rows, end, cause):
    script = SAME.replace("STEPS", str(steps)).replace("ROWS", str(rows)).replace("END", end)
    real = record(tmp_path, script, mib=1100).json
    simulated = support.simulate(tmp_path, script, "--gpu", "rtx3080", "--memory", "1100MiB", *support.EXACT).json

    def essence(report):
        return report["findings"][0]["cause"], report["findings"][0]["where"], report["oom"]["where"]

    assert essence(real) == essence(simulated)
    assert essence(real)[0] == cause
