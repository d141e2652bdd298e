"""Random actions fill a replay buffer before learning starts, as in every off-policy algorithm."""

# options: --gpu rtx3080

import gymnasium
import torch

env = gymnasium.make("CartPole-v1")
net = torch.nn.Linear(4, 2).cuda()
optimizer = torch.optim.Adam(net.parameters())
seen, _ = env.reset(seed=0)
real_step, steps = type(env.unwrapped).step, iter(range(10**9))
type(env.unwrapped).step = lambda *args: (next(steps), real_step(*args))[1]
for step in range(1_000_000):
    seen, _, over, cut, _ = env.step(env.action_space.sample())
    if over or cut:
        seen, _ = env.reset()
    if step >= 50_000:
        net(torch.as_tensor(seen).cuda()).sum().backward()
        optimizer.step()
        if step == 50_000:
            print("real steps of the environment so far:", next(steps))
