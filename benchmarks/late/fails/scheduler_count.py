"""The length follows the learning-rate scheduler's own count of steps."""

import torch
from torch import nn

model = nn.Linear(256, 256).cuda()
opt = torch.optim.Adam(model.parameters())
scheduler = torch.optim.lr_scheduler.StepLR(opt, 2000)
lengths = [16, 65536, 65536]
for _ in range(5000):
    length = lengths[scheduler.last_epoch // 2000]
    opt.zero_grad()
    model(torch.randn(256, length, 256, device="cuda")).square().mean().backward()
    opt.step()
    scheduler.step()
