"""The simulator against PyTorch's own counters, published figures, and each architecture in the catalog."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import EXACT, reported, simulate, whyoom

from whyoom.core.catalog import gpus
from whyoom.core.units import GIB, MIB

JOBS = Path(__file__).parent / "jobs"


def printed(run):
    return json.loads(re.search(r"^FOUND (.*)", run.stdout, re.M)[1])


def test_a_graphs_pool_stays_reserved_until_the_graph_is_gone():
    run = reported("simulate", "--full", "--gpu", "rtx3080", *EXACT, JOBS / "graphs.py")
    [device], real = run.json["devices"], printed(run)
    assert (device["peak_allocated"], device["peak_reserved"]) == (real["allocated"], real["reserved"])
    # The eager pass cannot borrow from the pool, nor does the second graph come on top of the first.
    assert 6 * GIB < device["needed"] < 6.1 * GIB and run.json["verdict"] == "fits"


def test_closed_libraries_are_sized_or_doubted():
    run = reported("simulate", "--full", "--gpu", "a100-80gb", *EXACT, JOBS / "closed_libraries.py")
    found = printed(run)
    # LAPACK's syevd needs 2 n^2 numbers, and cuSOLVER a few times that.
    assert 2 < found["eigh"] / (4 * 4096**2) < 8
    assert found["searched"] == found["plain"], "benchmark=True empties the cache, and changes no result"
    [doubt] = run.json["doubts"]
    assert "cuFFT" in doubt["text"] and doubt["bound"] >= 64 * MIB and run.json["verdict"] == "fits"


@pytest.mark.parametrize("conf", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_it_carries_on_past_a_failure_under_other_allocators(tmp_path, conf):
    script = """
        import torch
        assert torch.cuda.mem_get_info()[1] == torch.cuda.get_device_properties(0).total_memory == 9872 << 20
        kept = [torch.empty(30 << 30, dtype=torch.uint8, device="cuda") for _ in range(2)]
    """
    run = simulate(tmp_path, script, "--gpu", "rtx3080", *EXACT, env={"PYTORCH_CUDA_ALLOC_CONF": conf})
    assert (run.json["verdict"], run.json["ending"]) == ("oom", "finished"), run
    assert (run.json["devices"][0]["peak_allocated"], run.json["oom"]["where"]) == (60 * GIB, "train.py:3")


def test_a_full_card_takes_the_cache_back_from_the_job_too(tmp_path):
    script = """
        import torch
        for mib in (400, 500, 600):
            torch.empty(mib << 20, dtype=torch.uint8, device="cuda")
        assert (torch.cuda.max_memory_reserved(), torch.cuda.memory_reserved()) == (900 << 20, 600 << 20)
        torch.empty(2000 << 20, dtype=torch.uint8, device="cuda")
    """
    run = simulate(tmp_path, script, "--memory", "1000MiB", *EXACT)
    assert (run.json["ending"], run.json["oom"]["where"]) == ("finished", "train.py:5"), run


@pytest.mark.skipif(not shutil.which("cc"), reason="builds a library")
def test_a_real_driver_is_never_loaded(tmp_path):
    (tmp_path / "real.c").write_text("void abort(void); __attribute__((constructor)) void loaded(void) { abort(); }")
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        subprocess.run(["cc", "-shared", "-fPIC", "real.c", "-o", name], cwd=tmp_path, check=True)
    script = """
        import ctypes, os, torch
        count = ctypes.c_int()
        for name in ("libcuda.so.1", os.path.abspath("libcuda.so.1")):
            assert ctypes.CDLL(name).cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value == 1
        assert ctypes.CDLL("libcuda.so.1").cuMemAllocPitch_v2() != 0
        torch.ones(8, device="cuda").sum().item()
    """
    run = simulate(tmp_path, script, "--gpu", "t4", env={"LD_LIBRARY_PATH": tmp_path})
    assert (run.json["ending"], run.json["verdict"]) == ("finished", "unknown"), run
    assert [doubt["kind"] for doubt in run.json["doubts"]] == ["unknown-call"] and "cuMemAllocPitch" in run.json[
        "reason"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("card", {card.capability: card.id for card in gpus.known()}.values())
def test_each_architecture(card):
    run = whyoom("simulate", "--full", "--gpu", card, JOBS / "architecture.py")
    assert run.status == 0, run


def test_a_child_that_is_forked_before_cuda_is_used_may_use_it(tmp_path):
    script = """
        import multiprocessing, torch
        child = multiprocessing.get_context("fork").Process(target=lambda: torch.empty(2**28, device="cuda"))
        child.start()
        child.join()
    """
    run = simulate(tmp_path, script, "--gpu", "t4")
    assert (run.json["verdict"], run.json["devices"][0]["peak_allocated"]) == ("fits", 2**30), run


def test_launches_options_and_a_lone_rank_are_as_on_a_real_card(tmp_path):
    script = """
        import os
        os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"  # which only some versions read
        import pytest, torch, torch.distributed as dist, triton, triton.language as tl

        @triton.jit
        def mark(out):
            tl.store(out + tl.program_id(1), 1.0)

        x = torch.empty(65_536, 1, 8, 32, device="cuda", dtype=torch.half)
        mark[(1, 65_535)](x)
        with pytest.raises(RuntimeError, match="invalid argument"):
            mark[(1, 65_536)](x)
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
            torch.nn.functional.scaled_dot_product_attention(x[1:], x[1:], x[1:])
            # The batch is a dimension of its grid, which torch 2.16 checks beforehand.
            with pytest.raises(RuntimeError, match="invalid configuration|No available kernel"):
                torch.nn.functional.scaled_dot_product_attention(x, x, x)
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
        dist.all_reduce(torch.ones(8, device="cuda"))
        print("FOUND", torch.cuda.max_memory_reserved())
    """
    run = simulate(tmp_path, script, "--full", "--gpu", "h100")
    [device] = run.json["devices"]
    assert device["peak_reserved"] == printed(run)
    assert abs(device["processes"][0]["outside"] - 1322 * MIB) < 10 * MIB  # as measured on an H100
