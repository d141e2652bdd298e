"""Stage 1 writes a feature file for each item; stage 2 reads them back."""

import os

import numpy as np
import torch
from torch import nn

dev = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(
    nn.Linear(32, 256), *[m for _ in range(24) for m in (nn.ReLU(), nn.Linear(256, 256))], nn.Linear(256, 10)
).to(dev)
os.makedirs("feats", exist_ok=True)
names = [f"item{i}" for i in range(6000)]
with torch.no_grad():
    for name in names:
        np.save(f"feats/{name}.npy", model(torch.randn(64, 32, device=dev)).mean(0).cpu().numpy())
x = torch.from_numpy(np.stack([np.load(f"feats/{name}.npy") for name in names])).to(dev)
print("RESULT", x.shape)
