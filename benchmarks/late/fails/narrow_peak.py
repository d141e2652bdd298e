"""The batch follows a bell curve with its top, 600,000 rows, at step 612,345 of a million."""

import math

import torch
from torch import nn

model = nn.Sequential(nn.Linear(16, 4096), nn.GELU(), nn.Linear(4096, 1)).cuda()
opt = torch.optim.Adam(model.parameters())
for step in range(1_000_000):
    rows = 256 + int(600_000 * math.exp(-(((step - 612_345) / 300) ** 2)))
    loss = model(torch.randn(rows, 16, device="cuda")).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
