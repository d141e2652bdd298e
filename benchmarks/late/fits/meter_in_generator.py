"""A progress generator that prints the median of recent losses, as DETR/DINO/MAE/torchvision's references do."""

# options: --gpu rtx3080

from collections import deque

import torch

recent = deque(maxlen=20)


def with_progress(batches):
    for number, batch in enumerate(batches):
        yield batch
        if number % 10 == 0:
            print(number, torch.tensor(list(recent)).median().item())


net = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(30))).cuda()
optimizer = torch.optim.AdamW(net.parameters())
loader = torch.utils.data.DataLoader(torch.zeros(20_000, 512), batch_size=8)
for x in with_progress(loader):
    loss = net(x.cuda()).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    recent.append(loss.item())
