"""A step on which two long periods coincide, 701,701, needs 32 GiB."""

import torch

net = torch.nn.Linear(4096, 4096).cuda()
for step in range(1, 1_000_000):
    net(torch.randn(256, 4096, device="cuda")).sum().backward()
    if step % 1001 == 0 and step % 701 == 0:
        net(torch.randn(2**20, 4096, device="cuda"))
