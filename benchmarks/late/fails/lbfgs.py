"""L-BFGS after Adam. Its default history is 100 pairs of vectors, each of 108 MiB."""

import argparse

import torch
from torch import nn

p = argparse.ArgumentParser()
p.add_argument("--width", type=int, default=3072)
a = p.parse_args()
dev = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
w = a.width
net = nn.Sequential(
    nn.Linear(2, w),
    nn.Tanh(),
    nn.Linear(w, w),
    nn.Tanh(),
    nn.Linear(w, w),
    nn.Tanh(),
    nn.Linear(w, w),
    nn.Tanh(),
    nn.Linear(w, 1),
).to(dev)
x = torch.rand(1024, 2, device=dev)
u = torch.sin(9 * x[:, :1]) * torch.cos(7 * x[:, 1:])
adam = torch.optim.Adam(net.parameters(), 1e-4)
for _step in range(300):
    adam.zero_grad()
    loss = ((net(x) - u) ** 2).mean()
    loss.backward()
    adam.step()
lbfgs = torch.optim.LBFGS(net.parameters(), max_iter=500, line_search_fn="strong_wolfe")


def closure():
    lbfgs.zero_grad()
    loss = ((net(x) - u) ** 2).mean()
    loss.backward()
    return loss


lbfgs.step(closure)
print("history", len(next(iter(lbfgs.state.values())).get("old_dirs", [])))
