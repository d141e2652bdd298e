"""Layers, forward and backward: the simulator must make the null GPU's requests, in its order."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import nullgpu
import pytest
from support import EXACT, ROOT, whyoom

SCRIPT = Path(__file__).parent / "layers/layer_requests.py"
CARDS = {"rtx3090": {"arch": 86, "sms": 82}, "t4": {"arch": 75, "sms": 40}, "a100-80gb": {"arch": 80, "sms": 108}}
EVERYDAY = (
    r"attention.(float|half|odd_mask|grouped|decoding|math)$|encoder_layer.(plain|training)$|cell.(lstm|gru)$"
    r"|convolution.(native_)?(plain|last|depthwise|transposed)$|norm.(batch|group|layer|rms|dropout).(last|bfloat)"
    r"|embedding.(few|many|bag_mean)$|product.(linear_batched|bmm)|autocast.cached|optimizer.(Adam|Rprop|fused_scaled)$"
    r"|repeated"
)


def parse(run):
    assert "REQUESTS " in run.stdout, run
    return json.loads(run.stdout.partition("REQUESTS ")[2].partition("\n")[0])


@functools.cache
def on_the_null_gpu(pattern, card):
    return parse(nullgpu.python(SCRIPT, pattern, **CARDS[card]))


def compare(pattern, card):
    expected = dict(on_the_null_gpu(pattern, card))
    found = parse(whyoom("simulate", "--full", "--gpu", card, *EXACT, SCRIPT, pattern, timeout=600))
    assert [name for name, case in expected.items() if "error" in case and not name.endswith("none_left")] == []
    assert found == expected and len(found) > 20


def test_common_layers():
    compare(EVERYDAY, "rtx3090")


@pytest.mark.long
@pytest.mark.parametrize(
    ("card", "pattern"),
    [("rtx3090", "^(?!before_ampere)"), ("t4", "^(attention|before_ampere)"), ("a100-80gb", "^att")],
)
def test_every_layer(card, pattern):
    compare(pattern, card)


@pytest.mark.slow
def test_workloads_match_their_references():
    names = ["attention_masked", "channels_last", "embedding_table", "recurrent_cells"]
    command = [sys.executable, ROOT / "benchmarks/workloads/accuracy.py", *names]
    run = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0 and "4 of 4 are within" in run.stdout, run.stdout + run.stderr
