"""Jobs under torchrun, and RLlib's learners on real Ray."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import nullgpu
import pytest
from support import EXACT, ROOT, WHYOOM, reported

from whyoom.core.units import GIB, MIB

SCRIPTS = Path(__file__).parent / "scripts"
LOOPBACK_ONLY = str(ROOT / "scripts/loopback_only")
TWO_CARDS = ("simulate", "--full", "--gpu", "rtx3080", "--gpus", "2")


def torchrun(script, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    return ["-m", "torch.distributed.run", *options, str(SCRIPTS / script), *arguments]


def peaks_printed(output):
    return {(name, rank): int(size) for name, rank, size in re.findall(r"^peak (\w+) (\d) (\d+)$", output, re.M)}


def test_collectives_carry_small_values_and_nccl_is_charged():
    run = reported(*TWO_CARDS, *torchrun("collectives.py", "cuda"))
    assert run.stdout.count(" agrees") == 2, run
    for device in run.json["devices"]:
        [process] = device["processes"]
        # Over PCIe: a group with one peer in an all-to-all, and a group without.
        assert process["outside"] == 264 * MIB + 171_703_552 + 95_542_446
        assert device["peak_allocated"] // GIB == 4
    assert run.json["host"]["peak"] < 4 * GIB


@pytest.mark.slow
def test_the_same_collectives_on_real_gloo():
    done = subprocess.run([sys.executable, *torchrun("collectives.py", "cpu")], capture_output=True, timeout=180)
    assert done.stdout.count(b" agrees") == 2, done.stderr.decode()


@pytest.mark.slow
def test_ddp_and_fsdp_against_the_null_gpu():
    wrappers = ("ddp", "fsdp", "fully_shard")
    reference = nullgpu.run([sys.executable, *torchrun("parallel_training.py", "gloo", *wrappers)], count=2)
    run = reported(*TWO_CARDS, *EXACT, *torchrun("parallel_training.py", "gloo", *wrappers))
    expected, found = peaks_printed(reference.stdout), peaks_printed(run.stdout)
    assert len(found) == len(expected) == 6, (run, reference.stderr)
    for (name, rank), size in expected.items():
        assert found[name, rank] == pytest.approx(size, rel=0.01 if name == "ddp" else 0.05), name
    for rank, device in enumerate(run.json["devices"]):
        assert device["peak_allocated"] == pytest.approx(expected["ddp", str(rank)], rel=0.01)


@pytest.mark.slow
def test_wrappers_on_nccl():
    run = reported(*TWO_CARDS, *EXACT, *torchrun("parallel_training.py", "nccl", "fsdp", "fully_shard", "bucket_views"))
    assert run.status == 0, run
    peaks = peaks_printed(run.stdout)
    assert peaks["fsdp", "0"] < peaks["bucket_views", "0"] > peaks["fully_shard", "0"]
    assert [process["outside"] for device in run.json["devices"] for process in device["processes"]] == [0, 0]


@pytest.mark.slow
def test_rllib_reports_both_learners():
    pytest.importorskip("ray.rllib")
    if subprocess.run([LOOPBACK_ONLY, "true"], capture_output=True).returncode:
        pytest.skip("Ray is started only without a network, which needs root, unshare and ip")
    small = "--train-batch 200 --minibatch 50 --epochs 1 --iterations 1 --num-env-runners 0 --num-cpus 4"
    arguments = [*small.split(), "--object-store-mb", "200"]
    run = reported(
        *TWO_CARDS, "examples/rllib_ppo.py", *arguments, command=[LOOPBACK_ONLY, *WHYOOM], cwd=ROOT, timeout=400
    )
    assert run.json["verdict"] == "fits", run
    assert len({process["pid"] for device in run.json["devices"] for process in device["processes"]}) == 2
    for index in range(2):
        [note] = [note for note in run.json["notes"] if note.startswith(f"The learner on GPU {index}")]
        rows, batch = map(int, re.search(r"train batch of (\d+) rows.*?: (\d+) MiB", note).groups())
        assert 100 <= rows <= 103
        assert batch == round(rows * 84 * 84 * 4 * 4 / MIB)
        assert "with autograd on" in note
        assert "a minibatch of 25 rows" in note
