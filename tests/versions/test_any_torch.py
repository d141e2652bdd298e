"""What holds on every version of torch. scripts/other_torch runs these on several."""

import json
import re
from importlib.metadata import version
from pathlib import Path

import pytest
from support import A_TENTH, EXACT, EXAMPLE, ROOT, reported, simulate, write

from whyoom.core import versions

pytestmark = pytest.mark.slow


def test_the_example_fails_by_its_activations():
    report = reported("simulate", "--memory", "1GiB", *EXACT, EXAMPLE, *A_TENTH).json
    assert (report["verdict"], report["engine"], report["doubts"]) == ("oom", "driver", []), report["reason"]
    assert report["torch"].startswith(version("torch").partition("+")[0])
    main = report["findings"][0]
    assert main["cause"] == "activations" and Path(main["where"]).name.startswith("ppo_camera.py:")
    # Three maps of the first convolution's results are alive at once.
    assert main["bytes"] == pytest.approx(3 * 1000 * 16 * 51 * 101 * 4, rel=0.02)


def test_values():
    checks = ROOT / "tests/simulator/inside/check_values.py"
    run = reported("simulate", "--full", "-m", "pytest", "-qp", "no:cacheprovider", checks)
    assert run.json["verdict"] == "fits" and " passed" in run.stdout, run


def test_closed_libraries_and_the_real_allocators_peaks():
    for job in ("architecture.py", "graphs.py"):
        run = reported("simulate", "--full", "--gpu", "h100", *EXACT, ROOT / "tests/driver/jobs" / job)
        assert run.json["verdict"] == "fits", run
    real, [device] = json.loads(re.search(r"^FOUND (.*)", run.stdout, re.M)[1]), run.json["devices"]
    assert (device["peak_allocated"], device["peak_reserved"]) == (real["allocated"], real["reserved"])


@pytest.mark.skipif(not versions.is_supported(version("torch"), "2.4"), reason="collectives need torch 2.4")
def test_one_rank_for_all_passes_objects_and_saves_its_shards(tmp_path):
    run = reported("simulate", "--gpu", "h100", "--world", "8", ROOT / "tests/jobs/scripts/objects.py", cwd=tmp_path)
    assert (run.json["verdict"], run.json["ending"]) == ("fits", "finished"), run


def test_large_weights_are_made_sliced_trained_saved_and_loaded(tmp_path):
    script = """
        import torch, whyoom
        model = torch.nn.Linear(4096, 4096).cuda()
        whyoom.chunked(model, 4096)
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.zeros(8192, 4096).cuda()).sum().backward()
        optimizer.step()
        torch.save([model.state_dict(), optimizer.state_dict()], "last.pt")
        model.load_state_dict(torch.load("last.pt")[0])
        assert torch.nn.DataParallel(model)(torch.zeros(2, 4096)).is_cuda
        assert model.cpu().weight.detach().numpy().shape == (4096, 4096)
    """
    run = simulate(tmp_path, script, "--gpu", "t4")
    assert (run.json["verdict"], run.json["ending"]) == ("fits", "finished"), run


def test_a_checkpoint_takes_no_disk_and_loads(tmp_path):
    script = """
        import os, torch

        for gibibytes in (3, 4, 5):  # around the size from which a zip file has long offsets
            weights = [torch.ones(1 << 14, 1, device="cuda") @ torch.rand(1, 1 << 12, device="cuda")] * 4 * gibibytes
            torch.save([torch.arange(3), *(each.exp() for each in weights), torch.arange(3) + 1], "saved.pt")
            first, *middle, last = torch.load("saved.pt", mmap=True, map_location="cpu")
            print((first + last).tolist(), len(middle) // 4, os.stat("saved.pt").st_blocks < 1000)
    """
    run = simulate(tmp_path, script)
    assert re.findall(r"\[1, 3, 5\] (\d) True", run.stdout) == ["3", "4", "5"], run


@pytest.mark.parametrize(("option", "expected"), [("--gpus", "3 2 [0, 1]"), ("--world", "2 1 [0, 0]")])
def test_ranks_train_and_agree(tmp_path, option, expected):
    script = """
        import torch, torch.distributed as dist

        dist.init_process_group("nccl")
        torch.cuda.set_device(rank := dist.get_rank())
        model = torch.nn.Sequential(torch.nn.Linear(4096, 4096), torch.nn.SyncBatchNorm(4096)).cuda()
        model = torch.nn.parallel.DistributedDataParallel(model, device_ids=[rank])
        model(torch.ones(8, 4096, device="cuda")).sum().backward()
        dist.all_reduce(total := torch.tensor([rank + 1], device="cuda"))
        dist.all_reduce(most := torch.tensor([rank + 1], device="cuda"), dist.ReduceOp.MAX)
        dist.all_gather_object(ranks := [None, None], rank)
        dist.barrier()
        # One write: the ranks share an unbuffered stdout.
        print(f"got {total.item()} {most.item()} {ranks}")
        dist.destroy_process_group()
    """
    write(tmp_path / "train.py", script)
    launch = ("-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1", "train.py")
    run = reported("simulate", "--gpu", "t4", option, "2", *launch, cwd=tmp_path)
    assert run.json["verdict"] == "fits" and f"got {expected}" in run.stdout, run
    weights = 4096 * 4096 * 4  # and as much again for their gradients, and for DDP's bucket
    assert run.json["devices"][0]["peak_allocated"] == pytest.approx(3 * weights, rel=0.15)
