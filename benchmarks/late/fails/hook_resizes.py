"""Progressive resizing, done by a forward pre-hook that counts its calls."""

import torch
from torch import nn


class Resize:
    calls = 0

    def __call__(self, module, args):
        self.calls += 1
        return nn.functional.interpolate(args[0], size=32 if self.calls < 2000 else 2048)


model = nn.Conv2d(3, 8, 3).cuda()
model.register_forward_pre_hook(Resize())
opt = torch.optim.Adam(model.parameters())
for _step in range(5000):
    opt.zero_grad()
    model(torch.randn(512, 3, 32, 32, device="cuda")).square().mean().backward()
    opt.step()
