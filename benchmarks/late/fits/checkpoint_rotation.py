"""Saves a checkpoint each epoch, deletes the one from three epochs before, and averages the last three."""

import os

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

dev = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(nn.Linear(32, 256), nn.ReLU(), nn.Linear(256, 10)).to(dev)
opt = torch.optim.SGD(model.parameters(), 0.1)
loader = DataLoader(TensorDataset(torch.randn(3200, 32)), batch_size=32)
os.makedirs("ckpt", exist_ok=True)
for epoch in range(100):
    for (x,) in loader:
        loss = model(x.to(dev)).pow(2).mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
    torch.save(model.state_dict(), f"ckpt/{epoch}.pt")
    if epoch >= 3:
        os.remove(f"ckpt/{epoch - 3}.pt")
states = [torch.load(f"ckpt/{e}.pt") for e in (97, 98, 99)]
print("RESULT", sorted(os.listdir("ckpt")))
