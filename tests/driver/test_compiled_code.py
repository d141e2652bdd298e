"""torch.compile, Triton and compiled extensions, which really run."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import EXACT, reported, simulate

from whyoom.core.units import GIB

pytestmark = pytest.mark.slow
JOBS = Path(__file__).parent / "jobs"


def line_of(path, text):
    return next(number for number, line in enumerate(path.read_text().splitlines(), 1) if text in line)


def test_compiled_code_runs_with_no_compiler_and_has_its_lines(tmp_path):
    caches = {"TORCHINDUCTOR_CACHE_DIR": tmp_path / "inductor", "TRITON_CACHE_DIR": tmp_path / "triton"}
    options = ("--full", "--allow-writes", "--gpu", "a100-80gb", *EXACT)
    run = reported("simulate", *options, "compiled.py", cwd=JOBS, env=caches | {"PATH": tmp_path}, timeout=400)
    found = json.loads(re.search(r"^FOUND (.*)", run.stdout + run.stderr, re.M)[1])
    [device] = run.json["devices"]
    assert found == {"allocated": device["peak_allocated"], "graphs": 1}
    largest = [each for each in device["live_at_peak"] if each["shape"] == [65536, 4096]]
    assert {each["role"] for each in largest} == {"activations"}
    first = f"compiled.py:{line_of(JOBS / 'compiled.py', '# the largest')}"
    assert (first, "wide") in {(each["where"], (each["module"] or "").rpartition(".")[2]) for each in largest}
    [doubt] = run.json["doubts"]
    assert doubt["where"] == f"compiled.py:{line_of(JOBS / 'compiled.py', '# sized by a kernel')}"
    assert run.json["verdict"] == "unknown" and os.listdir(tmp_path) == []


def test_a_compiled_graph_may_draw_random_numbers(tmp_path):
    script = """
        import torch
        act = torch.compile(lambda mean: mean + torch.randn_like(mean), mode="reduce-overhead")
        for _ in range(3):
            torch.compiler.cudagraph_mark_step_begin()
            act(torch.zeros(8, 16, device="cuda")).cpu()
    """
    run = simulate(tmp_path, script, "--gpu", "rtx3080")
    assert (run.json["verdict"], run.json["ending"]) == ("fits", "finished"), run


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    folder = tmp_path_factory.mktemp("extension")
    for runtime in ("shared", "static"):
        flags = f"-shared -Xcompiler -fPIC -arch sm_86 -cudart {runtime} -o {runtime}.so"
        subprocess.run(["nvcc", *flags.split(), JOBS / "extension.cu"], cwd=folder, check=True)
    return folder


def beside_tensors(folder, call, runtime="shared"):
    script = f"""
        import ctypes, torch
        library = ctypes.CDLL("./{runtime}.so")
        x = torch.zeros(64, dtype=torch.int32, device="cuda")
        at = ctypes.c_void_p(x.data_ptr())
        {call}
        kept = [torch.empty(2**28, device="cuda") for _ in range(4)]
    """
    return simulate(folder, script, "--gpu", "rtx3080", *EXACT).json


def test_a_launched_kernels_stack_is_charged(built):
    report = beside_tensors(built, "library.launch_roomy(at)")
    assert (report["verdict"], report["findings"][0]["cause"]) == ("oom", "kernel-stack")
    assert report["findings"][0]["where"] == "train.py:5"
    assert report["devices"][0]["processes"][0]["outside"] == (65536 - 1024) * 68 * 1536


def test_a_kernel_that_is_only_loaded_costs_nothing_and_own_allocations_count(built):
    report = beside_tensors(built, "library.launch_lean(at), library.take(ctypes.c_size_t(2**31))")
    assert (report["verdict"], report["doubts"]) == ("fits", [])
    assert report["devices"][0]["processes"][0]["outside"] == 2 * GIB


@pytest.mark.parametrize(
    ("call", "runtime", "named"),
    [
        ("library.launch_lean(at), torch.empty(int(x.sum()), device='cuda')", "shared", "kernel's integers"),
        ("library.take_array()", "shared", "cudaMallocArray"),
        ("library.take(ctypes.c_size_t(2**31))", "static", "static.so"),
    ],
)
def test_what_cannot_be_seen_rules_out_fits(built, call, runtime, named):
    report = beside_tensors(built, call, runtime)
    assert report["verdict"] == "unknown" and named in report["reason"]
