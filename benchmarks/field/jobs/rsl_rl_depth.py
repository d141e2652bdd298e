"""RSL-RL's runner with PPO: 4,096 legged robots with depth cameras, stepped on the card, for 1,500 iterations.

The rollout stores 2.3 GiB. A minibatch of 24,576 pictures makes 2.0 GiB at the first convolution, and the actor and the
critic each keep two of those. The short version needs 18.3 GiB.
"""

# /// field
# command = "python rsl_rl_depth.py"
# gpu = "rtx3070"
# verdict = "oom"
# late = "the first update, after the rollout"
# need = [16.4, 20]
# short = "--iterations 2"
# small = "--iterations 2 --envs 4"
# ///

import argparse

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

parser = argparse.ArgumentParser()
parser.add_argument("--iterations", type=int, default=1500)
parser.add_argument("--envs", type=int, default=4096)
args = parser.parse_args()
device = "cuda:0" if torch.cuda.is_available() else "cpu"


class Robots(VecEnv):
    num_actions, max_episode_length = 12, 1000

    def __init__(self, count):
        self.num_envs, self.device, self.cfg = count, device, {}
        self.joints = torch.zeros(count, 48, device=device)
        self.episode_length_buf = torch.zeros(count, dtype=torch.long, device=device)

    def get_observations(self):
        depth = torch.rand(self.num_envs, 1, 64, 96, device=device)
        return TensorDict({"joints": self.joints.clone(), "depth": depth}, [self.num_envs])

    def step(self, actions):
        self.joints = 0.95 * self.joints + 0.05 * actions.repeat(1, 4)
        self.episode_length_buf += 1
        late = self.episode_length_buf >= self.max_episode_length
        done = late | (self.joints[:, 0].abs() > 1)
        ended = done.nonzero().flatten()
        if len(ended):
            self.joints[ended] = 0
            self.episode_length_buf[ended] = 0
        return self.get_observations(), -self.joints.square().mean(1), done.long(), {"time_outs": late}


def model():
    encoder = {"output_channels": [16, 32, 32], "kernel_size": [5, 3, 3], "stride": [2, 2, 2], "activation": "elu"}
    return {"class_name": "CNNModel", "hidden_dims": [512, 256, 128], "activation": "elu", "cnn_cfg": encoder}


settings = {
    "num_steps_per_env": 24,
    "save_interval": 50,
    "obs_groups": {"actor": ["joints", "depth"], "critic": ["joints", "depth"]},
    "actor": model() | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 1.0}},
    "critic": model(),
    "algorithm": {"class_name": "PPO", "num_learning_epochs": 5, "num_mini_batches": 4, "schedule": "adaptive"},
}
OnPolicyRunner(Robots(args.envs), settings, "logs", device).learn(args.iterations, init_at_random_ep_len=True)
