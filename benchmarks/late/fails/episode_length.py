"""REINFORCE on pixels keeps 64 MiB of graph a step, and episodes lengthen to 1,000 steps as the policy learns."""

import argparse

import gymnasium as gym
import torch
from torch import nn

p = argparse.ArgumentParser()
p.add_argument("--side", type=int, default=512)
a = p.parse_args()
dev = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
env = gym.make("CartPole-v1", max_episode_steps=1000)
eyes = nn.Sequential(
    nn.Conv2d(3, 32, 3, padding=1),
    nn.ReLU(),
    nn.Conv2d(32, 32, 3, padding=1),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
).to(dev)
policy = nn.Sequential(nn.Linear(36, 64), nn.ReLU(), nn.Linear(64, 2)).to(dev)
opt = torch.optim.Adam([*eyes.parameters(), *policy.parameters()], 5e-3)
longest = 0
for episode in range(300):
    obs, _ = env.reset(seed=episode)
    log_probs, done = [], False
    while not done:
        frame = torch.zeros(1, 3, a.side, a.side, device=dev)
        dist = torch.distributions.Categorical(
            logits=policy(torch.cat([eyes(frame)[0], torch.tensor(obs, device=dev)]))
        )
        action = dist.sample()
        log_probs.append(dist.log_prob(action))
        obs, _, ended, cut, _ = env.step(action.item())
        done = ended or cut
    n = len(log_probs)
    longest = max(longest, n)
    returns = (1 - 0.99 ** torch.arange(n, 0, -1, device=dev)) / 0.01
    loss = -(torch.stack(log_probs) * (returns - returns.mean()) / (returns.std() + 1e-6)).sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if longest >= 400:
        break
print("episode", episode, "longest", longest)
