"""Hard negatives are mined over the whole gallery once the training accuracy passes 90%."""

import argparse

import torch
from torch import nn

p = argparse.ArgumentParser()
p.add_argument("--n", type=int, default=80000)
a = p.parse_args()
dev = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
labels = torch.randint(0, 50, (a.n,), device=dev)
data = torch.randn(50, 128, device=dev)[labels] + 0.5 * torch.randn(a.n, 128, device=dev)
encoder = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 128)).to(dev)
head = nn.Linear(128, 50).to(dev)
opt = torch.optim.Adam([*encoder.parameters(), *head.parameters()], 1e-3)


def mine():
    with torch.no_grad():
        z = nn.functional.normalize(encoder(data), dim=1)
        return (z @ z.T).topk(10, dim=1).indices


hard = None
for _epoch in range(10):
    correct = 0
    for idx in torch.randperm(a.n, device=dev).split(512):
        logits = head(encoder(data[idx]))
        loss = nn.functional.cross_entropy(logits, labels[idx])
        opt.zero_grad()
        loss.backward()
        opt.step()
        correct += (logits.argmax(1) == labels[idx]).sum().item()
    if correct / a.n > 0.9:
        hard = mine()
print("mined", hard is not None)
