"""A refinement head (18 GiB) runs inside forward once the coarse head is confident, as it is after 50 real steps."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.coarse = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 10))
        self.fine = nn.Linear(1, 4096)

    def forward(self, x):
        logits = self.coarse(x)
        if logits.softmax(1).amax(1).mean() > 0.9:
            logits = logits + torch.tanh(self.fine(x[..., None])).mean(1)[:, :10]
        return logits


model = Net().cuda()
opt = torch.optim.Adam(model.parameters())
centres = torch.randn(10, 512, device="cuda")
for _step in range(5000):
    y = torch.randint(0, 10, (1200,), device="cuda")
    loss = nn.functional.cross_entropy(model(centres[y]), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
