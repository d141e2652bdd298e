"""A size is lowered where this job sets it. The run is written by hand, and the files are real."""

import pytest
from analysis.scripted import training
from support import write

from whyoom.analysis.assemble import examine
from whyoom.core.capture import events as ev
from whyoom.core.units import GIB, MIB
from whyoom.fixing import advice, toggles
from whyoom.fixing.job import Job
from whyoom.fixing.scene import Scene

PPO = ("PPO.batch_size", 1024, None, "train.py:1")
# The job, its files, the knobs that the run saw, and what must be in the changed job.
SPELLINGS = {
    "flag": ("train.py --batch-size 1024", {}, [], "train.py --batch-size 512"),
    "joined flag": ("train.py --bs=1024", {}, [], "--bs=512"),
    "key": ("train.py algo.per_rank_batch_size=1024", {}, [], "algo.per_rank_batch_size=512"),
    "a parser's default": ("train.py", {}, [("arg:--batch", 1024, None, None)], "train.py --batch 512"),
    "another spelling": (
        "train.py --batch_size 1024",
        {},
        [("arg:--batch-size", 1024, None, None)],
        "--batch_size 512",
    ),
    "variable": ("train.py", {}, [("env:BATCH", 1024, None, None)], "{'BATCH': '512'}"),
    "constant": ("train.py", {"train.py": "RATE, BATCH = 0.1, 2**10  # rows"}, [], "RATE, BATCH = 0.1, 512  # rows"),
    "imported": ("train.py", {"train.py": "import conf", "conf.py": "C = {'batch': 1024}"}, [], "{'batch': 512}"),
    "yaml": (
        "train.py --config a.yaml",
        {"a.yaml": "data:\n  batch_size: 1024 # rows\n"},
        [],
        "batch_size: 512 # rows",
    ),
    "json": ("train.py", {"train.py": "load('a.json')", "a.json": '{\n "batch": 1024,\n}'}, [], '"batch": 512,'),
    "globals": ("train.py --rate=2", {"train.py": "rate = 1\nbatch_size = 1024"}, [], "--rate=2 --batch_size=512"),
    "default": ("train.py", {"train.py": "PPO('Cnn', env)"}, [PPO], "PPO('Cnn', env, batch_size=512)"),
    "followed": ("train.py --n 2048", {"train.py": "PPO(batch_size=args.n // 2)"}, [PPO], "train.py --n 1024"),
    "shell": (
        "run.sh train.py",
        {"run.sh": "B=1024\npython $1 --batch $B\n"},
        [("arg:--batch", 1024, None, None)],
        "B=512\npython",
    ),
    "more is less": ("train.py --num-minibatches 4", {}, [], "--num-minibatches 8"),
}


def scene_of(folder, command, files, knobs, flags=(), ram=64 * GIB, **sizes):
    for name, text in ({"train.py": ""} | files).items():
        write(folder / name, text)
    run = training(**{"weights": MIB, "activations": 17 * GIB, "batch": 1024} | sizes)
    for knob in knobs:
        run.add(ev.Knob, *knob)
    for flag in flags:
        run.add(ev.Switch, *flag)
    return Scene(examine(run.capture(machine_ram=ram)), Job(tuple(command.split()), str(folder)))


@pytest.mark.parametrize("form", SPELLINGS)
def test_a_change_is_spelled_as_the_job_spells_it(form, tmp_path):
    *given, expected = SPELLINGS[form]
    scene = scene_of(tmp_path, *given)
    (plan,) = advice.choices(scene)
    job = scene.job.after(plan.spelling)
    assert expected in "\n".join([" ".join(job.argv), str(job.environment), *job.files.values()])
    assert plan.changes_results and len(job.files) + len(job.environment) + (job.argv != scene.job.argv) == 1


@pytest.mark.parametrize("flags", ["--seed 1024", "--hidden-size 1024", "--batch-size 48", "--eval-batch-size 1024"])
def test_what_the_tensors_do_not_follow_is_not_offered(flags, tmp_path):
    assert not advice.choices(scene_of(tmp_path, f"train.py {flags}", {}, []))


def test_what_cannot_close_the_gap_is_not_offered(tmp_path):
    assert not advice.choices(scene_of(tmp_path, "train.py --batch 1024", {}, [], weights=4 * GIB))


@pytest.mark.parametrize(("line", "batch"), [("", "512"), ("rows = batch // accum", "1024")])
def test_accumulation_is_not_said_to_keep_results_before_a_run_has_shown_it(line, batch, tmp_path):
    scene = scene_of(tmp_path, "train.py --batch 1024 --accum 2", {"train.py": line}, [])
    plan = advice.choices(scene)[0]
    assert not advice.worded(scene, plan).results_checked
    assert scene.job.after(plan.spelling).argv == ("train.py", "--batch", batch, "--accum", "4")


SWITCHES = {
    "a flag with a value": ({}, [("--data_device", "cuda", False)], "train.py --data_device cpu"),
    "a bare flag": ({}, [("--offload-frames", "False", True)], "train.py --offload-frames"),
    "an argument": ({"train.py": "load(offload_video_to_cpu=False)"}, [], "load(offload_video_to_cpu=True)"),
    "a device": ({"train.py": "Buffer(storage_device=device)"}, [], 'Buffer(storage_device="cpu")'),
    "a key": ({"train.py": "load('a.yaml')", "a.yaml": "keep_on_gpu: true\n"}, [], "keep_on_gpu: false"),
}


@pytest.mark.parametrize("form", SWITCHES)
def test_the_jobs_own_switch_is_turned(form, tmp_path):
    files, flags, expected = SWITCHES[form]
    scene = scene_of(tmp_path, "train.py", files, [], flags, activations=GIB, resident=12 * GIB, steps=6)
    job = scene.job.after(advice.choices(scene)[0].spelling)
    assert expected in "\n".join([" ".join(job.argv), *job.files.values()])


def test_a_move_that_the_host_has_no_room_for_is_named(tmp_path):
    flags = SWITCHES["a flag with a value"][1]
    scene = scene_of(tmp_path, "train.py", {}, [], flags, ram=8 * GIB, activations=GIB, resident=12 * GIB, steps=6)
    plan, need = advice.with_more_ram(scene)
    assert not advice.choices(scene) and "--data_device" in plan.changes[0].text and need >= 12 * GIB


def test_a_switch_that_the_call_leaves_out_is_found_in_its_library(tmp_path, monkeypatch):
    write(tmp_path / "tracker" / "__init__.py", "class A:\n  def start(self, path, offload_to_cpu=False, n=1): ...")
    monkeypatch.syspath_prepend(tmp_path)
    assert toggles._defaults("tracker", "start") == {"offload_to_cpu": False}
