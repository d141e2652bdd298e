"""What the command says of host memory, against the arithmetic of the scripts' arrays."""

import pytest
from support import simulate

MIB, GIB, TIB = 1 << 20, 1 << 30, 1 << 40

SB3 = """
    import gymnasium as gym
    import numpy as np
    from stable_baselines3 import DQN, PPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    class Wide(gym.Env):
        observation_space = gym.spaces.Box(0, 1, (65536,), np.float32)
        action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.zeros(65536, np.float32), {}

        def step(self, action):
            return np.zeros(65536, np.float32), 0.0, False, False, {}
"""


def lines_of(run):
    return {line["name"] or line["where"]: line["bytes"] for line in run.json["host"]["lines"]}


def test_arrays_count_while_they_live_and_workers_add_up(tmp_path):
    script = """
        import multiprocessing, time
        import numpy as np

        def work(everyone):
            mine = np.zeros(1 << 30, np.uint8)
            everyone.wait()

        gone = np.ones(1 << 39, np.uint8)
        del gone
        for _ in range(3):
            kept = np.zeros(1 << 40, np.uint8)
        view = np.empty(1 << 31, np.uint8)[:1]
        inherited = b"x" * (100 << 20)
        context = multiprocessing.get_context("fork")
        everyone = context.Barrier(3)
        workers = [context.Process(target=work, args=(everyone,)) for _ in range(3)]
        time.sleep(0.6)
        [worker.start() for worker in workers], [worker.join() for worker in workers]
    """
    run = simulate(tmp_path, script)
    host = run.json["host"]
    assert lines_of(run) == {"train.py:11": TIB, "train.py:12": 2 * GIB, "train.py:5": 3 * GIB}, run
    assert host["processes"] == 4 and host["peak"] == TIB + 5 * GIB + host["rest"]
    assert 100 * MIB < host["rest"] < 200 * MIB  # what the workers inherit counts once
    assert run.json["verdict"] == "unknown" and run.json["findings"][0]["cause"] == "host-ram"


def test_a_replay_buffer_fails_the_host_later(tmp_path):
    learn = '    DQN("MlpPolicy", Wide(), buffer_size=100_000, learning_starts=4).learn(12)'
    run = simulate(tmp_path, SB3 + learn, "--gpu", "t4", "--ram", "16GiB")
    assert run.status == 1, run
    assert run.json["oom"]["device"] == "host" and run.json["oom"]["forecast"]
    assert run.json["devices"][0]["verdict"] == "fits"
    assert lines_of(run)["the replay buffer"] == pytest.approx(2 * 100_000 * 65536 * 4, rel=0.001)
    assert "Does not fit in host memory (16.0 GiB)" in run.stdout and "Does not fit on" not in run.stdout
    assert "buffer_size=" in run.stdout and "Compact" not in run.stdout  # half of it would not fit either


@pytest.mark.slow
def test_the_rollout_buffer_is_on_the_host_and_is_copied(tmp_path):
    learn = '    PPO("MlpPolicy", DummyVecEnv([Wide] * 8), n_steps=64, batch_size=32, n_epochs=1).learn(1024)'
    run = simulate(tmp_path, SB3 + learn, "--gpu", "t4", "--full")
    assert run.status == 0, run
    lines = lines_of(run)
    assert lines["the rollout buffer"] == lines["a copy of the rollout buffer"] == 128 * MIB
    assert "The rollout buffer (128 MiB) is in host memory, not on the GPU." in run.stdout


def test_batches_that_would_wait_are_counted_and_not_made(tmp_path):
    script = """
        import multiprocessing, torch

        made = multiprocessing.Value("i")

        def collate(indices):
            made.value += 1
            return torch.tensor(indices), torch.empty(1 << 20)

        options = {"num_workers": 3, "prefetch_factor": 4, "multiprocessing_context": "fork"}
        loader = torch.utils.data.DataLoader(range(100), 2, collate_fn=collate, **options)
        batches = iter(loader)
        print("first", next(batches)[0].tolist(), made.value)
        print("rest", [index for indices, _ in batches for index in indices.tolist()] == list(range(2, 100)))
    """
    run = simulate(tmp_path, script)
    assert "first [0, 1] 1\n" in run.stdout and "rest True" in run.stdout, run
    assert lines_of(run)["the batches that a loader's workers hold ready"] == 3 * (4 + 1) * (4 * MIB + 16), run


def test_a_large_model_is_built_by_a_python_without_memory_files(tmp_path):
    script = """
        import os, torch
        vars(os).pop("memfd_create", None)
        print("mean", round(float(torch.nn.Linear(4096, 4096).weight.abs().mean().item() * 128), 1))
        torch.ones(1).cuda()
    """
    run = simulate(tmp_path, script)
    assert run.json["verdict"] == "fits" and "mean 1.0" in run.stdout, run
