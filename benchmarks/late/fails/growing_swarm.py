"""An environment's observation grows from 256 to 600,000 rows after 8,000 steps."""

import gymnasium as gym
import numpy as np
import torch
from torch import nn


class Swarm(gym.Env):
    observation_space, action_space = (
        gym.spaces.Sequence(gym.spaces.Box(-1, 1, (16,)), stack=True),
        gym.spaces.Discrete(2),
    )

    def __init__(self):
        self.t = 0

    def see(self):
        return np.zeros((256 if self.t < 8000 else 600_000, 16), np.float32)

    def reset(self, **_):
        return self.see(), {}

    def step(self, action):
        self.t += 1
        return self.see(), 0.0, False, False, {}


gym.register("Swarm-v0", Swarm, disable_env_checker=True)
env = gym.make("Swarm-v0")
obs, _ = env.reset()
model = nn.Sequential(nn.Linear(16, 4096), nn.GELU(), nn.Linear(4096, 1)).cuda()
opt = torch.optim.Adam(model.parameters())
for _step in range(20_000):
    loss = model(torch.from_numpy(obs).cuda()).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    obs, *_ = env.step(0)
