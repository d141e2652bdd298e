import ast
import random
import re

import pytest
from support import ROOT, reported, simulate

from whyoom.core.units import GIB, KIB

JOBS = ROOT / "tests/loops/jobs"
long = pytest.mark.long
SCHEDULES = [
    "table_by_epoch", "list_of_stages", "function_of_the_step", "scheduler_object", "linear_schedule",
    "share_of_training_left", "generator_of_stages", "grid",
]  # fmt: skip


def loops(*names):
    return reported("simulate", "--memory", "2GiB", "--overhead", "0", "loops.py", *names, cwd=JOBS, timeout=600)


def assert_healthy(*names):
    run = loops(*names)
    assert (run.json["verdict"], run.json["findings"]) == ("fits", []), run
    assert re.findall(r"^after (\w+)$", run.stdout, re.MULTILINE) == list(names)


def test_long_loops_are_ended_and_the_script_goes_on():
    assert_healthy("indexed_history", "truncated_bptt", "two_optimizers")


@pytest.mark.parametrize("name", ["rare_evaluation", pytest.param("named_condition", marks=long)])
def test_a_rare_branch_is_taken_early(name):
    run = loops(name)
    assert (run.json["verdict"], run.json["oom"]["forecast"]) == ("oom", False), run
    assert run.json["oom"]["requested"] == pytest.approx(150_000 * 8 * KIB, rel=0.01)


@long
def test_growth_in_a_rare_branch_is_forecast():
    run = loops("rare_leak")
    main = run.json["findings"][0]
    assert (main["cause"], main["growth"]["variable"]) == ("growing-container", "frames"), run
    assert run.json["oom"]["step"] == pytest.approx(10_000 * 2048 / 40, rel=0.15)
    assert_healthy("rare_copy")


def test_an_endless_leak_is_forecast_on_the_card_and_on_the_host():
    run = loops("endless_attribute")
    main, oom = run.json["findings"][0], run.json["oom"]
    assert (main["cause"], main["growth"]["variable"]) == ("growing-container", "agent.memory"), run
    assert main["growth"]["bytes_per_step"] == 8 * KIB
    assert oom["forecast"]
    assert oom["step"] == pytest.approx(2 * GIB / (8 * KIB), rel=0.1)
    assert run.json["host"]["peak"] > 500_000 * 10_000


@long
def test_bounded_growth_raises_no_alarm():
    assert_healthy("accumulation_with_ema", "emptied_now_and_then", "ring_buffer", "too_short_to_matter", "ragged")


@long
@pytest.mark.parametrize("name", ["validation_after_epochs", "warm_up", "climbing_batch", "gathered_rollout"])
def test_a_late_peak_is_seen(name):
    run = loops(name)
    assert (run.json["verdict"], run.json["findings"][0]["cause"]) == ("oom", "activations"), run
    assert run.json["devices"][0]["batch_size"] >= 96_000
    if name == "validation_after_epochs":
        assert "epoch 0 ended with 7" in run.stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", SCHEDULES)
def test_a_size_that_a_schedule_sets_in_mid_run_is_seen(name):
    run = loops(name)
    assert (run.json["verdict"], run.json["findings"][0]["cause"]) == ("oom", "activations"), run
    assert "later in the run" in run.stdout  # and not a step's number, which would leave out those that were skipped


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("ring_by_position", marks=pytest.mark.slow),
        pytest.param("ring_of_objects", marks=pytest.mark.slow),
        pytest.param("best_few", marks=pytest.mark.slow),
        pytest.param("samples_of_each_epoch", marks=pytest.mark.slow),
        pytest.param("emptied_by_the_environment", marks=long),
        pytest.param("emptied_much_later", marks=long),
    ],
)
def test_a_container_with_a_limit_of_its_own_raises_no_alarm(name):
    assert_healthy(name)


@pytest.mark.slow
def test_models_that_are_kept_are_not_taken_for_one_large_model():
    run = loops("folds")
    assert (run.json["verdict"], run.json["findings"][0]["cause"]) == ("oom", "growing-container"), run
    assert run.json["devices"][0]["needed"] == pytest.approx(12 * 4 * 2048 * 6000 * 4, rel=0.15)


@long
def test_the_largest_of_sizes_with_a_long_tail_is_run():
    draw = random.Random(0)
    largest = max(round(5000 * draw.lognormvariate(0, 0.5)) for _ in range(1_000_000))
    run = loops("long_tailed")
    assert (run.json["verdict"], run.json["devices"][0]["batch_size"]) == ("oom", largest), run


@pytest.mark.slow
def test_a_stage_that_the_job_never_reaches_is_left_out():
    assert_healthy("stage_past_the_end")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cause", "variable"),
    [
        ("summed_metric", "retained-graph", "total"),
        ("outputs_in_a_dict", "growing-container", "seen"),
        ("concatenated", "growing-container", "everything"),
    ],
)
def test_a_leak_is_named(name, cause, variable):
    run = loops(name)
    main = run.json["findings"][0]
    assert (run.json["verdict"], main["cause"], main["growth"]["variable"]) == ("oom", cause, variable), run


@long
def test_a_branch_that_no_draw_takes_raises_no_alarm():
    assert_healthy("untaken_branch")


@pytest.mark.slow
def test_batches_that_were_drawn_ahead_do_not_fill_the_card():
    assert_healthy("minibatches_deep_in_objects")


@pytest.mark.slow
def test_a_batch_that_grows_to_a_limit_raises_no_alarm():
    assert_healthy("batch_that_grows_with_its_buffer")


@long
def test_learn_is_ended_after_its_evaluation_has_run():
    pytest.importorskip("stable_baselines3")
    run = reported("simulate", "--gpu", "t4", "with_callback.py", cwd=JOBS)
    assert run.json["verdict"] == "fits", run
    assert "Eval num_timesteps" in run.stdout
    assert "learned" in run.stdout


@pytest.mark.parametrize("library", ["lightning", "transformers"])
@pytest.mark.parametrize(
    ("rows", "interval", "verdict"),
    [
        pytest.param(4000, "steps", "oom", marks=pytest.mark.slow),
        pytest.param(4000, "epochs", "oom", marks=long),
        pytest.param(100, "steps", "fits", marks=long),
    ],
)
def test_a_trainer_is_ended_after_its_evaluation_has_run(library, rows, interval, verdict):
    pytest.importorskip(library)
    card = ("--memory", "2GiB", "--overhead", "0")
    run = reported("simulate", *card, "with_trainers.py", library, str(rows), interval, cwd=JOBS, timeout=600)
    assert run.json["verdict"] == verdict, run
    assert "in evaluation" in run.stdout
    assert "trained" in run.stdout


@pytest.mark.slow
def test_what_each_of_lightnings_validations_keeps_is_forecast():
    pytest.importorskip("lightning")
    run = reported("simulate", "--memory", "2GiB", "with_trainers.py", "lightning", "20", "leak", cwd=JOBS)
    assert (run.json["verdict"], run.json["findings"][0]["cause"]) == ("oom", "growing-container"), run


@long
def test_growth_by_episodes_of_any_length_is_forecast_from_their_mean():
    run = loops("episodes")
    assert run.json["devices"][0]["needed"] == pytest.approx(20_000 * 10 * 16 * KIB, rel=0.25), run


@long
def test_ranks_end_a_loop_at_the_same_step():
    launch = ("-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1")
    run = reported(
        "simulate", "--gpu", "t4", "--gpus", "2", *launch, "--master-port", "29613", "two_ranks.py", cwd=JOBS
    )
    first, second = re.findall(r"ran (\d+) steps", run.stdout)
    assert (run.json["verdict"], first) == ("fits", second), run


def test_a_window_of_numbers_is_filled_and_leaves_no_doubt(tmp_path):
    script = """
        import collections, torch

        net, window = torch.nn.Linear(8, 8).cuda(), collections.deque(maxlen=1000)
        for step in range(100_000):
            net(torch.ones(1 + len(window), 8, device="cuda")).sum().backward()
            window.append(1.0)
            if len(window) > 0:
                mean = sum(window) / len(window)
        print("ended with", len(window), mean)
    """
    run = simulate(tmp_path, script)
    assert (run.json["verdict"], run.json["doubts"]) == ("fits", []) and "ended with 1000 1.0" in run.stdout, run


def test_a_count_that_is_sent_to_a_coroutine_is_no_guess(tmp_path):
    script = """
        import torch

        def player(model):
            count = yield
            while True:
                results = []
                while len(results) < count:
                    results.append(model(torch.ones(4096, 4096, device="cuda")).sum())
                count = yield results

        playing = player(torch.nn.Linear(4096, 4096).cuda())
        next(playing)
        for _ in range(4):
            results = playing.send(1)
            print("got", len(results), "with", results[0].item())
    """
    run = simulate(tmp_path, script)
    assert re.findall(r"got (\d+)", run.stdout) == ["1"] * 4, run


def test_a_model_with_a_scripted_part_can_be_compiled(tmp_path):
    script = """
        import torch

        script = getattr(torch.jit, "script", lambda module: module)  # gone from torch 2.16
        model = torch.nn.Sequential(script(torch.nn.Linear(8, 8)), torch.nn.Linear(8, 2)).cuda()
        print(torch.compile(model, backend="eager")(torch.ones(4, 8, device="cuda")).shape)
    """
    run = simulate(tmp_path, script)
    assert run.json["verdict"] == "fits" and "torch.Size([4, 2])" in run.stdout, run


def test_a_batch_repeats_alike_items_unless_their_values_decide_a_size(tmp_path):
    script = """
        import torch

        class Pictures(torch.utils.data.Dataset):
            def __len__(self):
                return 40_003

            def __getitem__(self, index):
                return torch.zeros(1 << 19), index

        for is_even in (True, False):
            model = torch.nn.Linear(1 << 19, 1).cuda()
            loader = torch.utils.data.DataLoader(Pictures(), 8, num_workers=1, multiprocessing_context="fork")
            for pictures, indices in loader:
                copies = 16 if is_even else 16 + int(indices[0]) // 8 % 3
                model(pictures.cuda().repeat(copies, 1)).sum().backward()
            print("last", len(pictures), indices.tolist())
    """
    run = simulate(tmp_path, script)
    even, uneven = (ast.literal_eval(each) for each in re.findall("last 3 (.*)", run.stdout))
    assert even[0] == even[2] and uneven == [40000, 40001, 40002], run


@long
def test_repeated_items_hide_neither_a_new_size_nor_what_is_kept_by_item(tmp_path):
    script = """
        import sys, torch

        class Pictures(torch.utils.data.Dataset):
            rows = 1

            def __len__(self):
                return 40_000

            def __getitem__(self, index):
                return torch.zeros(self.rows, 1 << 19), index

        model, data, kept = torch.nn.Linear(1 << 19, 1).cuda(), Pictures(), {}
        loader = torch.utils.data.DataLoader(data, 8, num_workers=1, multiprocessing_context="fork")
        for epoch in range(12):
            data.rows = 16 if epoch == 9 and sys.argv[1] == "size" else 1
            for pictures, indices in loader:
                model(pictures.cuda()).sum().backward()
                if epoch == 9 and sys.argv[1] == "kept":
                    for index in indices.tolist():
                        kept[index] = torch.empty(1 << 12, device="cuda")
    """
    for case, size in ("size", 8 * 16 * 4 << 19), ("kept", 40_000 * 4 << 12):
        run = simulate(tmp_path, script, "--overhead", "0", args=[case])
        assert run.json["devices"][0]["needed"] == pytest.approx(size, rel=0.2), run


def test_a_scan_lengthens_all_its_results_in_each_of_its_uses(tmp_path):
    script = """
        import torch

        layer = torch.nn.Linear(1024, 1024).cuda()

        def scan(count, steps, name="states"):
            state = torch.ones(512, 1024, device="cuda")
            outputs = [{name: state[None]} for _ in range(count)]
            for _ in range(steps - 1):
                for _ in range(20):
                    state = layer(state).tanh()
                for each in outputs:
                    each[name] = torch.cat([each[name], state[None]])
            return [len(each[name]) for each in outputs]

        with torch.no_grad():
            for step in range(20):
                lengths = scan(1, 64) + scan(2, 64) + scan(1, 64, "dreams" if step > 5 else "states")
                assert lengths == [64] * 4, lengths
    """
    run = simulate(tmp_path, script)
    assert run.json["verdict"] == "fits" and "runs again" not in run.stderr and "Ran " in " ".join(run.json["notes"]), (
        run
    )


@pytest.mark.slow
def test_a_helper_that_dynamo_meets_as_a_frame_is_compiled_from_its_plain_code(tmp_path):
    script = """
        import torch

        def sample(x, tries):
            scaled = x * 2 if tries > 1 else x
            return scaled.softmax(0)

        @torch.compiler.disable(recursive=False)
        def plan(x):
            return sample(x, 3)

        graphs = []
        run = torch.compile(lambda x: plan(x) + 1, backend=lambda graph, _: graphs.append(graph.code) or graph)
        for _ in range(3):
            run(torch.ones(4, device="cuda"))
        print("compiled:", any("softmax" in each for each in graphs))
    """
    run = simulate(tmp_path, script)
    assert run.json["verdict"] == "fits" and "compiled: True" in run.stdout, run


@long
def test_a_loop_that_only_begins_its_loader_anew_is_endless(tmp_path):
    script = """
        import torch
        from torch.utils.data import DataLoader, RandomSampler

        data, model = torch.ones(100, 64), torch.nn.Linear(64, 64).cuda()
        loader = DataLoader(data, 32, sampler=RandomSampler(data, replacement=True, num_samples=10**10))
        batches, step = iter(loader), 0
        while True:
            try:
                batch = next(batches)
            except StopIteration:
                batch = next(batches := iter(loader))
            model(batch.cuda()).sum().backward()
            if step % 200 == 0 or step % 500 == 0:
                model(data.cuda())
            step += 1
    """
    run = simulate(tmp_path, script)
    assert run.json["verdict"] == "fits" and "endless loop" in " ".join(run.json["notes"]), run


def test_a_counter_that_a_closure_shares_is_moved_once(tmp_path):
    script = """
        import torch

        def main():
            model, step = torch.nn.Linear(64, 64).cuda(), 0
            describe = lambda: f"ended at {step}"
            for _ in range(100_000):
                step += 1
                model(torch.ones(8, 64, device="cuda")).sum().backward()
            print(describe())

        main()
    """
    assert "ended at 100000" in simulate(tmp_path, script).stdout


@long
def test_a_loop_that_cannot_leap_spares_its_model_but_not_when_memory_rises(tmp_path):
    script = """
        import os, torch

        model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(100)), torch.nn.Linear(4096, 1)).cuda()
        kept, (source, sink) = [], os.pipe()
        model[0].register_forward_hook(lambda *_: os.write(sink, b".") and None)
        os.write(done := os.open("steps", os.O_CREAT | os.O_RDWR), b"-" * 1499 + b"+")
        os.lseek(done, 0, 0)
        with torch.no_grad():
            while step := os.read(done, 1):  # nothing that a leap could move
                if step == b"+":
                    kept.append(torch.empty(1 << 30, dtype=torch.uint8, device="cuda"))
                    before = torch.cuda.memory_allocated()
                    torch.cuda.reset_peak_memory_stats()
                model(torch.ones(1 << 12, 4096, device="cuda"))
        print("calls", len(os.read(source, 9999)), "height", torch.cuda.max_memory_allocated() - before >> 20)
    """
    run = simulate(tmp_path, script)
    assert "calls" in run.stdout, run
    calls, height = re.search(r"calls (\d+) height (\d+)", run.stdout).groups()
    assert int(calls) < 750 and int(height) == 3 * 64


@long
def test_a_counter_is_found_behind_slots_and_a_tuple_that_has_its_own_items(tmp_path):
    script = """
        import typing, torch

        class Counter:
            steps = 0

        class Base:
            pass

        class Wrapper(Base):
            __slots__ = ("inner",)

        class Pair(typing.NamedTuple):
            wrapper: Wrapper

            def __getitem__(self, name):
                return getattr(self, name)

        pair, model = Pair(Wrapper()), torch.nn.Linear(64, 64).cuda()
        pair.wrapper.inner = Counter()
        while pair.wrapper.inner.steps < 500_000:
            pair.wrapper.inner.steps += 1
            model(torch.ones(8, 64, device="cuda")).sum().backward()
    """
    run = simulate(tmp_path, script)
    assert run.json["verdict"] == "fits" and "of the 500,000 iterations" in " ".join(run.json["notes"]), run


@long
def test_a_job_that_misses_its_warm_up_gets_it_and_then_leaps(tmp_path):
    script = """
        import os, torch

        model, steps = torch.nn.Linear(64, 64).cuda(), os.open("steps", os.O_CREAT | os.O_WRONLY)
        for step in range(5_000_000):
            os.write(steps, b".")
            loss = model(torch.ones(8, 64, device="cuda")).sum()
            if step >= 3000:
                assert os.fstat(steps).st_size > 3000
                loss.backward()
        os.truncate(steps, 0)
    """
    run = simulate(tmp_path, script)
    assert run.json["verdict"] == "fits" and run.stderr.count("runs again") == 1, run


@pytest.mark.slow
def test_a_model_is_traced_as_on_the_host(tmp_path):
    if not hasattr(pytest.importorskip("torch").jit, "trace"):
        pytest.skip("this torch has no tracer")
    script = """
        import torch

        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Sequential(torch.nn.Linear(8, 2))).cuda().eval()
        traced = torch.jit.trace(model, torch.ones(4, 8, device="cuda"))
        print("nodes", [each.kind() for each in traced.inlined_graph.nodes() if "prim" not in each.kind()])
    """
    run = simulate(tmp_path, script)
    assert run.json["verdict"] == "fits" and "nodes ['aten::linear', 'aten::linear']" in run.stdout, run
