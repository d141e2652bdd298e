"""Tianshou's off-policy trainer with DQN on stacked frames: 100 epochs of 100,000 steps, tested after each.

The buffer is on the host, so the context is most of the need. The short version needs 0.19 GiB.
"""

# /// field
# command = "python tianshou_dqn.py"
# gpu = "rtx3060"
# verdict = "fits"
# need = [0.16, 0.26]
# short = "--epochs 2 --steps 100"
# small = "--epochs 1 --steps 20 --test-envs 1"
# ///

import argparse

import torch
from made_up import camera_task
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.env.atari.atari_network import DQNet
from tianshou.trainer import OffPolicyTrainerParams
from tianshou.utils import TensorboardLogger
from torch.utils.tensorboard import SummaryWriter

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--steps", type=int, default=100_000)
parser.add_argument("--test-envs", type=int, default=10)
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"


def task():
    return camera_task((4, 84, 84), choices=6)


def save_checkpoint(epoch, env_step, gradient_step):
    torch.save(algorithm.state_dict(), f"epoch{epoch}.pt")
    return f"epoch{epoch}.pt"


def explore_less(epoch, env_step):
    policy.set_eps_training(max(0.05, 1 - env_step / 1_000_000))


network = DQNet(c=4, h=84, w=84, action_shape=6).to(device)
policy = DiscreteQLearningPolicy(model=network, action_space=task().action_space, eps_training=1, eps_inference=0.005)
algorithm = DQN(policy=policy, optim=AdamOptimizerFactory(lr=1e-4), n_step_return_horizon=3, target_update_freq=500)
buffer = VectorReplayBuffer(100_000, buffer_num=10, ignore_obs_next=True)
collector = Collector(algorithm.to(device), DummyVectorEnv([task] * 10), buffer, exploration_noise=True)
collector.collect(n_step=320, reset_before_collect=True)
algorithm.run_training(
    OffPolicyTrainerParams(
        training_collector=collector,
        test_collector=Collector(algorithm, DummyVectorEnv([task] * args.test_envs), exploration_noise=True),
        max_epochs=args.epochs,
        epoch_num_steps=args.steps,
        collection_step_num_env_steps=10,
        update_step_num_gradient_steps_per_sample=0.1,
        test_step_num_episodes=args.test_envs,
        batch_size=32,
        training_fn=explore_less,
        stop_fn=lambda score: score > -5,
        save_best_fn=lambda best: torch.save(best.state_dict(), "best.pt"),
        save_checkpoint_fn=save_checkpoint,
        logger=TensorboardLogger(SummaryWriter("board"), save_interval=1),
    )
)
