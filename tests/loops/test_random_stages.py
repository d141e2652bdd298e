"""A shortened loop runs the largest step that plain Python does, however the job spells its way there."""

import re

import pytest
from loops import random_stages
from support import ROOT, reported, write

FORMS = len(random_stages.ROWS)
# A queue of counters, a comparison that one epoch alone comes to, and two periods that are in step by chance.
HARD = [3095, 3098, 3262]
# Its count of episodes starts as the class's, and moves one iteration after the comparison that ends an episode.
EPISODES = """class Env:
    time = episodes = 0
    def step(self):
        self.time += 1
        return self.time >= {inner}
env, done = Env(), False
for _ in range({steps}):
    if done: env.time, env.episodes = 0, env.episodes + 1
    epoch, index, done = env.episodes, env.time, env.step()"""
ONE_LOOP_FOR_BOTH = """
def job(train):
    state = {"updates": 0}

    def play(rows, steps=0, episodes=0):
        step = episode = 0
        while (steps and step < steps) or (episodes and episode < episodes):
            train(rows)
            step, state["time"] = step + 1, state.get("time", 0) + 1
            state["updates"] += 1
            if state["time"] >= 100:
                episode, state["time"] = episode + 1, 0
            assert state["updates"] < 10**7

    play(8, steps=2000)
    play(8, episodes=6)
    train(state["updates"])
"""


def assert_largest_is_run(scripts, tmp_path):
    for name, text in scripts.items():
        write(tmp_path / f"{name}.py", text)
    runner = ROOT / "tests/loops/jobs/most_rows.py"
    run = reported("simulate", "--gpu", "a100-80gb", runner, *scripts, cwd=tmp_path, timeout=900)
    found = {name: int(rows) for name, rows in re.findall(r"^(\w+): (\d+) rows", run.stdout, re.MULTILINE)}
    assert found == pytest.approx({name: random_stages.most_rows(text) for name, text in scripts.items()}, rel=0.02)
    assert any("--full runs every step" in note for note in run.json["notes"])


@pytest.mark.parametrize(
    "batch", [pytest.param(n, marks=pytest.mark.long if n else pytest.mark.slow) for n in range(4)]
)
def test_the_largest_step_is_run(batch, tmp_path):
    seeds = range(batch * FORMS, (batch + 1) * FORMS)
    scripts = {f"{'heavy' if (n + batch) % 2 else 'light'}{n}": random_stages.script(n) for n in seeds}
    assert_largest_is_run(scripts, tmp_path)


@pytest.mark.slow
def test_epochs_are_counted_in_every_kind_of_costly_loop(tmp_path):
    loops = [*random_stages.LOOPS, (1, EPISODES)]
    rows = "rows = {large} if epoch == {epochs} - 2 else 8"
    scripts = {f"heavy{n}": random_stages.script(n, loop, rows) for n, loop in enumerate(loops)}
    scripts |= {f"heavy{n}": random_stages.script(n) for n in HARD}
    assert_largest_is_run(scripts | {"heavy_both": ONE_LOOP_FOR_BOTH, "light_both": ONE_LOOP_FOR_BOTH}, tmp_path)
