"""Processes that share a card, and one process with several."""

from pathlib import Path

import pytest
from support import EXACT, ROOT, reported, simulate

from whyoom.core.units import MIB

SCRIPTS = Path(__file__).parent / "scripts"


def peaks_printed(output):
    [line] = [line for line in output.splitlines() if line.startswith("peaks")]
    return [int(word) for word in line.split()[1:]]


def test_tensors_pass_between_processes_and_counters_see_both():
    run = reported(
        "simulate", "--full", "--memory", "1GiB", "--overhead", "100MiB", "--raise-oom", SCRIPTS / "shared_tensors.py"
    )
    assert "refused, since the worker has the room" in run.stdout, run
    assert "Traceback" not in run.stderr, run
    [device] = run.json["devices"]
    assert [process["peak_reserved"] // MIB for process in device["processes"]] == [402, 200]
    assert device["peak_total"] == 802 * MIB


def test_data_parallel_on_the_visible_cards():
    run = reported("simulate", "--full", "--gpu", "rtx3080", "--gpus", "3", *EXACT, SCRIPTS / "two_cards.py", "2,1")
    assert run.status == 0, run
    first, second = peaks_printed(run.stdout)
    assert [device["peak_allocated"] // MIB for device in run.json["devices"]] == [0, second // MIB, first // MIB]
    # In backward, half the batch makes four tensors of 32 MiB beside a replica of 20. The rest is workspaces.
    assert 148 * MIB < second < 200 * MIB


def test_management_tools_list_the_cards_without_torch(tmp_path):
    script = """
        import subprocess
        for arguments in ("-L", "--query-gpu=index,memory.free,fan.speed --format=csv -i 1", "-q -d MEMORY"):
            subprocess.run(["nvidia-smi", *arguments.split()], check=True)
    """
    run = simulate(tmp_path, script, "--gpu", "t4", "--gpus", "2", "--memory", "8GiB", "--in-use", "1GiB")
    assert "GPU 1: Tesla T4 (UUID: GPU-" in run.stdout, run
    assert "index, memory.free [MiB], fan.speed\n1, 7168 MiB, [N/A]\n" in run.stdout
    assert run.stdout.count(": 7168 MiB") == 2


def test_pynvml_lists_the_cards(tmp_path):
    pytest.importorskip("pynvml")
    script = """
        from pynvml import *
        nvmlInit()
        card = nvmlDeviceGetHandleByUUID(nvmlDeviceGetUUID(nvmlDeviceGetHandleByIndex(1)))
        print(nvmlDeviceGetCount(), nvmlDeviceGetIndex(card), nvmlDeviceGetName(card),
              nvmlDeviceGetMemoryInfo(card).free >> 30, nvmlDeviceGetCudaComputeCapability(card),
              nvmlDeviceGetComputeRunningProcesses(card))
        nvmlShutdown()
    """
    run = simulate(tmp_path, script, "--gpu", "t4", "--gpus", "2", "--memory", "8GiB", "--in-use", "1GiB")
    assert "2 1 Tesla T4 7 (7, 5) []" in run.stdout, run


@pytest.mark.long
@pytest.mark.parametrize("env_device", ["cuda", None])
def test_cached_rollout_blocks_are_told_from_worker_contexts(env_device):
    small = "--batch-size 2 --n-steps 2 --n-envs 3 --total-steps 6 --n-epochs 1 --nodes 300"
    arguments = small.split() + (["--env-device", env_device] if env_device else [])
    run = reported("simulate", "--overhead", "300MiB", "examples/graph_workers.py", *arguments, cwd=ROOT)
    assert run.json["verdict"] == "fits", run
    [note] = [note for note in run.json["notes"] if note.startswith("Cached rollout blocks")]
    assert "(3 here)" in note
    findings = [(each["cause"], each["bytes"], each["where"].partition(":")[0]) for each in run.json["findings"]]
    if env_device:
        assert findings == [("worker-contexts", 900 * MIB, "examples/graph_workers.py")]
        assert "contexts are a separate 900 MiB" in note
    else:
        assert findings == []
        assert "none of them holds a CUDA context" in note
