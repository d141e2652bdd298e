"""`with whyoom.record()`: several blocks in one process, each of which prints what it found."""

import json

import nullgpu
import pytest
import support
from recorded_jobs import MIB, line_of

BLOCKS = """
import contextlib, json, os, torch, whyoom
from torch import nn
from whyoom.report.json import dumps
from whyoom.runtime.observe.recorder import transcribing
from whyoom.runtime.process.torch_compat import observing
from whyoom.cli.workflows import record

survey = record._survey()
record._survey = lambda: survey  # each would start torch again
net = nn.Sequential(nn.Linear(256, 4096), nn.ReLU(), nn.Linear(4096, 1)).cuda()
optimizer = torch.optim.Adam(net.parameters())
found, environment = {}, dict(os.environ)

def step(rows):
    output = net(torch.randn(rows, 256, device="cuda"))
    output.sum().backward()
    optimizer.step()

@contextlib.contextmanager
def block(name):
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with contextlib.suppress(RuntimeError), whyoom.record() as run:
        yield
    found[name] = json.loads(dumps(run.report)) | {"counter": torch.cuda.max_memory_allocated()}

step(4000), step(4000)
found["unrecorded"] = torch.cuda.max_memory_allocated()
with block("plain"):
    step(4000)
with block("failing"):
    step(25_000)
refused = torch.cuda.memory_stats()["num_ooms"]
with block("workspace"):
    nn.Conv2d(3, 8, 3).cuda()(torch.zeros(4, 3, 32, 32, device="cuda"))
found["caught"] = torch.cuda.memory_stats()["num_ooms"] - refused
with block("capped"):
    torch.cuda.set_per_process_memory_fraction(0.2)
    step(4000)
torch.cuda.set_per_process_memory_fraction(1.0)
with block("driver"):
    step(10)
    raise RuntimeError("CUDA error: out of memory")
observing.push_node_hook = None  # as before torch 2.14
with block("older"):
    step(4000)
with block("broken"):
    transcribing.Transcriber.write = None
    step(4000)
    found["went on"] = True
assert environment == dict(os.environ)
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blocks")
    support.write(folder / "train.py", BLOCKS)
    done = nullgpu.python("train.py", cwd=folder, mib=1000, workspace_mib=2000)
    return json.loads(done.stdout) | {"stderr": done.stderr}


@pytest.mark.parametrize("name", ["plain", "older"])
def test_a_block_has_the_peak_of_unrecorded_code_and_knows_the_model_from_before(found, name):
    device = found[name]["devices"][0]
    assert found[name]["verdict"] == "fits"
    assert device["peak_allocated"] == found[name]["counter"] == sum(device["by_role"].values())
    assert device["peak_allocated"] == found["unrecorded"]
    assert device["by_role"]["optimizer"] == 2 * device["by_role"]["weights"] > 8 * MIB
    assert {each["where"] for each in device["live_at_peak"][:3]} == {line_of(BLOCKS, "output = net")}


def test_a_block_that_fails_has_a_report_and_prints_it(found):
    report = found["failing"]
    assert (report["verdict"], report["findings"][0]["cause"]) == ("oom", "activations")
    assert (report["oom"]["where"], report["oom"]["phase"]) == (line_of(BLOCKS, "output = net"), "backward")
    assert "Does not fit" in found["stderr"]


def test_a_failure_that_cudnn_catches_is_not_the_jobs(found):
    assert found["caught"] == 1
    assert (found["workspace"]["verdict"], found["workspace"]["findings"]) == ("fits", [])


def test_a_memory_fraction_is_named_with_its_line(found):
    cause = found["capped"]["findings"][0]
    assert (cause["cause"], cause["where"]) == ("memory-cap", line_of(BLOCKS, "fraction(0.2)"))


def test_a_failure_outside_the_allocator_is_a_verdict_too(found):
    oom = found["driver"]["oom"]
    assert (found["driver"]["verdict"], oom["where"], oom["requested"]) == ("oom", line_of(BLOCKS, "raise Run"), None)


def test_an_error_of_ours_ends_the_recording_and_not_the_job(found):
    assert found["went on"]
    assert found["broken"]["verdict"] == "unknown"
    assert "Recording stopped early" in found["broken"]["reason"]
