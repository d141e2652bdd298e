"""Our allocator against the real one on the null GPU, after every step. ALLOCATOR_SEEDS=N tries more sequences."""

import json
import os
from importlib.metadata import version

import allocator_steps
import nullgpu
import pytest
from allocator_steps import MIB, Ours, play, random_steps

from whyoom.core import versions

CARD_MIB, OVERHEAD_MIB = 1001, 90
SEEDS = range(int(os.environ.get("ALLOCATOR_SEEDS", 3)))

# settings, memory fraction, settings to switch to on the way
SCENARIOS = {
    "defaults": ("", 1.0, ()),
    "max-split": ("max_split_size_mb:40", 1.0, ()),
    "least-split": ("max_split_size_mb:20,max_non_split_rounding_mb:64", 1.0, ()),
    "divisions": ("roundup_power2_divisions:4", 1.0, ()),
    "division-bands": ("roundup_power2_divisions:[2:8,8:0,32:1,64:2,>:16]", 1.0, ()),
    "segment-size": ("large_segment_size_mb:13", 1.0, ()),
    "expandable": ("expandable_segments:True", 1.0, ()),
    "expandable-capped": ("expandable_segments:True,garbage_collection_threshold:0.5", 0.7, ()),
    "expandable-mixed": ("expandable_segments:True,max_split_size_mb:64,large_segment_size_mb:32", 1.0, ()),
    "capped": ("", 0.6, ()),
    "garbage": ("garbage_collection_threshold:0.4", 0.95, ()),
    "garbage-uncapped": ("garbage_collection_threshold:0.4", 1.0, ()),
    "rejecting": ("throw_on_cudamalloc_oom:True,per_process_memory_fraction:0.5", 0.7, ()),
    "untidy": (" max_split_size_mb : 128MB , backend:native,pinned_num_register_threads:8, ", 1.0, ()),
    "switching": ("", 1.0, ("expandable_segments:True", "expandable_segments:False", "roundup_power2_divisions:2")),
}


def sequence(scenario, seed):
    settings, fraction, switches = SCENARIOS[scenario]
    steps = random_steps(f"{scenario} {seed}", CARD_MIB * MIB, streams=1 + seed % 3, switches=switches)
    if versions.is_newer(version("torch"), "2.14") and "expandable" in f"{settings}{switches}":  # see `Allocator`
        steps = [step for step in steps if step[0] != "malloc" or step[2] <= CARD_MIB * MIB]
    return [["change_settings", settings], ["set_fraction", fraction], *steps]


def on_torch(sequences, env=None):
    request = json.dumps(sequences)
    done = nullgpu.python(allocator_steps.__file__, input=request, mib=CARD_MIB, overhead_mib=OVERHEAD_MIB, env=env)
    return json.loads(done.stdout)


def assert_same(steps, real, settings=""):
    ours = Ours(CARD_MIB * MIB, settings)
    ours.driver.take(OVERHEAD_MIB * MIB)
    for index, (got, expected) in enumerate(zip(play(ours, steps), real, strict=True)):
        assert got == expected, f"after step {index}: {steps[index : index + 1]}"


@pytest.fixture(scope="module")
def real():
    cases = [(scenario, seed) for scenario in SCENARIOS for seed in SEEDS]
    return dict(zip(cases, on_torch([sequence(*case) for case in cases]), strict=True))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_counters_errors_and_segments_equal_torchs(real, scenario):
    for seed in SEEDS:
        assert_same(sequence(scenario, seed), real[scenario, seed])
    assert any(error for seed in SEEDS for error, *_ in real[scenario, seed][:-1]), "the card never overflowed"


@pytest.mark.slow
@pytest.mark.parametrize("more", ["garbage_collection_threshold:0.5", "throw_on_cudamalloc_oom:True"])
def test_fraction_from_the_environment(more):
    settings = f"per_process_memory_fraction:0.6,{more}"
    steps = random_steps(more, CARD_MIB * MIB, count=2000)
    [played] = on_torch([steps], env={"PYTORCH_CUDA_ALLOC_CONF": settings})
    assert_same(steps, played, settings)
