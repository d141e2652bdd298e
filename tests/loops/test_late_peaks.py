"""Jobs whose peak comes late, or never."""

import re
import shutil

import pytest
from support import ROOT, reported, simulate

LATE, JOBS = ROOT / "benchmarks/late", ROOT / "tests/loops/jobs"
RIGHT = {"fails": "oom", "fits": "fits", "crashes": "unknown"}
SAYS = {
    "episode_length": "runs to its limit of 1,000 steps",
    "generate_long": "generated torch.Size([16, 5096])",
    "missing_key": "KeyError: 'eval_batch'. Mend what",
    "one_large_photo": "2345.png",
}


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(LATE.glob("*/*.py")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_the_verdict(script, tmp_path):
    options = re.search(r"^# options: (.*)|\Z", script.read_text(), re.MULTILINE)[1] or "--gpu t4"
    run = reported("simulate", *options.split(), script, cwd=tmp_path, timeout=600)
    assert run.json["verdict"] == RIGHT[script.parent.name], run
    assert SAYS.get(script.stem, "") in " ".join(run.stdout.split())


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "size"), [("reached", "large"), ("unreachable", "small")])
def test_a_rare_step_is_run_if_the_job_gets_there(kind, size):
    run = reported("simulate", "--gpu", "a100-80gb", JOBS / "rare_steps.py", kind, timeout=900)
    sizes = dict(re.findall(r"^(\w+): (large|small),", run.stdout, re.MULTILINE))
    assert run.json["verdict"] == "fits" and len(sizes) == (JOBS / "rare_steps.py").read_text().count(f"@{kind}"), run
    assert {name for name in sizes if sizes[name] != size} == set()


def test_a_job_that_fails_only_after_a_leap_is_run_again_without(tmp_path):
    script = """
        import os, torch
        net = torch.nn.Linear(8, 8).cuda()
        for epoch in range(30):
            for _ in range(5000):
                net(torch.empty(8, 8, device="cuda")).sum().backward()
            [torch.empty(1, device="cuda") for _ in range(2000)]
            open(f"{epoch}.pt", "w").close()
            if epoch:
                os.remove(f"{epoch - 1}.pt")
    """
    run = simulate(tmp_path, script, "--gpu", "t4")
    assert (run.json["verdict"], run.stderr.count("runs again")) == ("fits", 1), run


@pytest.mark.slow
def test_a_failure_that_cannot_be_tried_again_is_not_blamed_on_the_job(tmp_path):
    script = """
        import torch
        net, seen = torch.nn.Linear(8, 8).cuda(), set()
        for step in range(10_000_000):
            net(torch.empty(8, 8, device="cuda")).sum().backward()
            seen.add(step)
        assert len(seen) == 10_000_000
    """
    (doubt,) = simulate(tmp_path, script, "--gpu", "t4").json["doubts"]
    assert "whyoom had skipped" in doubt["text"] and "Mend" not in doubt["next"]


def test_ordinary_code_on_scores_costs_no_doubt_and_early_stopping_hides_nothing(tmp_path):
    script = """
        import copy, math, time, torch
        net = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.Linear(4096, 1)).cuda()
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=2)
        best, bad, began = math.inf, 0, time.time()
        for epoch in range(200):
            for _ in range(1000):
                loss = net(torch.empty(256, 1024, device="cuda")).square().mean()
                if not torch.isfinite(loss) or loss.item() > 1e4:
                    raise FloatingPointError
                loss.backward()
                if torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0) > 10:
                    print("clipped after", int(time.time() - began))
                optimizer.step()
            plateau.step(score := loss.item())
            if score < best:
                best, bad, kept = score, 0, copy.deepcopy(net.state_dict())
            else:
                bad += 1
            if bad >= 3:
                break
        print("ended in epoch", epoch)
    """
    run = simulate(tmp_path, script, "--gpu", "t4")
    assert (run.json["verdict"], run.json["doubts"]) == ("fits", []), run
    assert "ended in epoch 199" in run.stdout


@pytest.mark.slow
def test_a_size_that_follows_the_clock_is_a_doubt(tmp_path):
    script = """
        import time, torch
        net, began = torch.nn.Linear(512, 512).cuda(), time.time()
        for _ in range(1_000_000):
            net(torch.randn(1024 + int(time.time() - began) // 60 * 1024, 512, device="cuda")).sum().backward()
    """
    run = simulate(tmp_path, script, "--gpu", "t4")
    assert (run.json["verdict"], run.json["doubts"][0]["where"]) == ("unknown", "train.py:4"), run


@pytest.mark.slow
def test_a_slow_machine_gives_the_same_report_and_the_counts_are_true(tmp_path):
    script = """
        import os, random, time, torch
        random.seed(0)
        net = torch.nn.Linear(512, 512).cuda()
        net.weight.register_hook(lambda _: print("STEP", time.sleep(float(os.environ["DELAY"]))))
        for step in range(50_000):
            net(torch.randn(1024 * int(random.paretovariate(2)), 512, device="cuda")).sum().backward()
    """
    fast, slow = (simulate(tmp_path, script, "--gpu", "t4", env={"DELAY": delay}) for delay in (0.0, 0.03))
    one, other = (re.sub(r"'pid': \d+", "", str(run.json | {"host": None})) for run in (fast, slow))
    assert one == other
    ran = fast.stdout.count("STEP")
    assert any(f"Ran {ran:,} of the 50,000 iterations" in note for note in fast.json["notes"]), fast


@pytest.mark.slow
def test_an_engine_that_validates_with_its_own_loop_leaps_epochs_and_is_not_stopped_early(tmp_path):
    (library := tmp_path / "site-packages").mkdir()
    shutil.copy(JOBS / "engine.py", library)
    script = """
        import random, torch
        from engine import Engine, Patience
        net = torch.nn.Sequential(*[torch.nn.Linear(64, 64) for _ in range(8)]).cuda()
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        def score():
            return net(torch.randn(random.randint(1, 8), 64, device="cuda")).sum()
        def train():
            score().backward()
            optimizer.step()
        def validate():
            print("EPOCH")
            Engine(score).run(1, 300)
            patience(score().item())
        trainer = Engine(train, validate)
        patience = Patience(trainer)
        trainer.run(500, 1000)
        print("ended in epoch", trainer.epoch)
    """
    run = simulate(tmp_path, script, "--gpu", "t4", env={"PYTHONPATH": library})
    assert run.json["verdict"] == "fits" and "ended in epoch 500" in run.stdout, run
    assert run.stdout.count("EPOCH") < 50


def test_a_goal_that_a_trainer_asks_about_does_not_end_training(tmp_path):
    (library := tmp_path / "site-packages").mkdir()
    (library / "trainer.py").write_text(
        "def fit(step, epochs, is_solved):\n"
        "    epoch, solved = 0, False\n"
        "    while epoch < epochs and not solved:\n"
        "        solved, epoch = is_solved(step(epoch)), epoch + 1\n"
    )
    script = """
        import torch, trainer
        net = torch.nn.Linear(4096, 4096).cuda()
        def step(epoch):
            loss = net(torch.empty(2_000_000 if epoch > 7 else 1024, 4096, device="cuda")).sum()
            loss.backward()
            return loss.item()
        trainer.fit(step, 10, lambda score: score > 1e9)
    """
    assert simulate(tmp_path, script, "--gpu", "t4", env={"PYTHONPATH": library}).json["verdict"] == "oom"


@pytest.mark.slow
def test_a_search_of_a_tree_neither_holds_up_a_leap_nor_is_a_doubt(tmp_path):
    script = """
        import random, torch
        net, size = torch.nn.Linear(8, 8).cuda(), 1024
        tree = [size / 2 ** (node.bit_length() - 1) for node in range(2 * size)]
        def draw(mass):
            node = 1
            while node < size:
                node, mass = (2 * node, mass) if tree[2 * node] > mass else (2 * node + 1, mass - tree[2 * node])
            assert 0 <= node - size < size
            return tree[node]
        for step in range(1_000_000):
            weights = [draw(random.uniform(0, size - 1)) for _ in range(32)]
            net(torch.empty(len(weights), 8, device="cuda")).sum().backward()
            print("STEP")
    """
    run = simulate(tmp_path, script, "--gpu", "t4")
    assert (run.json["verdict"], run.json["doubts"]) == ("fits", []) and run.stdout.count("STEP") < 1000, run


@pytest.mark.slow
def test_a_loader_that_reads_ahead_is_not_leapt_past_its_end(tmp_path):
    script = """
        import torch
        net = torch.nn.Sequential(*[torch.nn.Linear(8, 8) for _ in range(400)]).cuda()
        loader = torch.utils.data.DataLoader([torch.ones(8)] * 16)
        def ahead():
            batches = iter(loader)
            current = next(batches)
            for following in batches:
                yield current
                current = following
            yield current
        for epoch in range(6):
            losses = []
            for batch in ahead():
                net(batch.cuda()).sum().backward()
                losses.append(0.5)
            print("batches", len(losses))
    """
    run = simulate(tmp_path, script, "--gpu", "t4")
    assert set(re.findall(r"batches (\d+)", run.stdout)) == {"16"} and "Ran " in run.stdout, run


def test_a_peak_between_two_limits_is_seen(tmp_path):
    script = """
        import torch
        net, begins = torch.nn.Linear(8, 8).cuda(), 60_000
        assert not 2 < 1 < 1 / 0 and 0 < 1 <= 1 < (2 < 3 < 4) + 1
        for step in range(100_000):
            net(torch.empty(1 << 30 if begins < step < begins + 30 else 8, 8, device="cuda")).sum().backward()
    """
    run = simulate(tmp_path, script, "--gpu", "t4")
    assert run.json["verdict"] == "oom", run
