"""A host list that grows in the inner of two long loops: 40,000 items of 442,368 bytes are 16.5 GiB."""

# options: --gpu rtx2080ti --ram 15GiB

import numpy as np
import torch

net = torch.nn.Sequential(*[torch.nn.Linear(64, 64) for _ in range(60)]).cuda()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
frames = []
for _ in range(10):
    for t in range(4000):
        frames.append((np.full((160, 384, 3), t % 256, np.uint8), np.full((192, 192, 7), t % 2, np.uint8)))
        with torch.no_grad():
            net(torch.zeros(1, 64, device="cuda"))
    for _ in range(100):
        net(torch.randn(128, 64, device="cuda")).sum().backward()
        optimizer.step()
