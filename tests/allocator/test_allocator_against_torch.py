"""Our allocator against the real one on the null GPU, after every step. ALLOCATOR_SEEDS=N tries more sequences."""

import json
import os

import allocator_steps
import nullgpu
import pytest
from allocator_steps import MIB, Ours, parse_error, play, random_steps

from whyoom.core.allocator import Options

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
    "switching": ("", 1.0, ("expandable_segments:True", "expandable_segments:False", "roundup_power2_divisions:2")),
}

SETTINGS = [
    "",
    " max_split_size_mb : 128MB , ",
    "max_split_size_mb:-1",
    "backend:native,release_lock_on_cudamalloc:True,graph_capture_record_stream_reuse:False",
    "pinned_use_cuda_host_register:False,pinned_num_register_threads:8,pinned_use_background_threads:False",
    "pinned_reserve_segment_size_mb:8,pinned_max_round_threshold_mb:8,pinned_max_cached_size_mb:9",
    "pinned_free_catch_all:False",
    "max_split_size_mb=128",
    "max_split_size_mb:128;expandable_segments:True",
    "max_split_size_mb:128,,expandable_segments:False",
    "max_split_size_mb:19",
    "max_non_split_rounding_mb:19",
    "large_segment_size_mb:10",
    "roundup_power2_divisions:[1:2],expandable_segments:true",
    "roundup_power2_divisions:3",
    "roundup_power2_divisions:[3:2]",
    "roundup_power2_divisions:[2:3]",
    "roundup_bypass_threshold_mb:1",
    "garbage_collection_threshold:1",
    "per_process_memory_fraction:2",
    "pinned_num_register_threads:3",
    "pinned_num_register_threads:256",
    "pinned_reserve_segment_size_mb:0",
    "backend:other",
    "max_split_size_mb:30,large_segment_size_mb:32",
]


def sequence(scenario, seed):
    settings, fraction, switches = SCENARIOS[scenario]
    steps = random_steps(f"{scenario} {seed}", CARD_MIB * MIB, streams=1 + seed % 3, switches=switches)
    return [["change_settings", settings], ["set_fraction", fraction], *steps]


def on_torch(sequences, settings=(), env=None):
    request = json.dumps({"sequences": sequences, "settings": settings})
    done = nullgpu.python(allocator_steps.__file__, input=request, mib=CARD_MIB, overhead_mib=OVERHEAD_MIB, env=env)
    return json.loads(done.stdout)


def assert_same(steps, real, settings=""):
    ours = Ours(CARD_MIB * MIB, settings)
    ours.driver.take(OVERHEAD_MIB * MIB)
    for index, (got, expected) in enumerate(zip(play(ours, steps), json.loads(real), strict=True)):
        assert got == expected, f"after step {index}: {steps[index : index + 1]}"


@pytest.fixture(scope="module")
def real():
    cases = [(scenario, seed) for scenario in SCENARIOS for seed in SEEDS]
    answer = on_torch([sequence(*case) for case in cases], SETTINGS)
    return dict(zip([*cases, *SETTINGS], answer["played"] + answer["errors"], strict=True))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_counters_errors_and_segments_equal_torchs(real, scenario):
    for seed in SEEDS:
        assert_same(sequence(scenario, seed), real[scenario, seed])
    assert any("CUDA out of memory" in real[scenario, seed] for seed in SEEDS), "the card never overflowed"


def test_settings_are_accepted_or_refused_in_torchs_words(real):
    assert {text: parse_error(Options.parse, text) for text in SETTINGS} == {text: real[text] for text in SETTINGS}


@pytest.mark.slow
@pytest.mark.parametrize("more", ["garbage_collection_threshold:0.5", "throw_on_cudamalloc_oom:True"])
def test_fraction_from_the_environment(more):
    settings = f"per_process_memory_fraction:0.6,{more}"
    steps = random_steps(more, CARD_MIB * MIB, count=2000)
    [played] = on_torch([steps], env={"PYTORCH_CUDA_ALLOC_CONF": settings})["played"]
    assert_same(steps, played, settings)
