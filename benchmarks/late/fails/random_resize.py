"""Random scales, padded to the batch's largest height and width, as in DETR.

Some dozens of batches pair a wide and a tall image at the top scale, and need over 10 GiB.
"""

# options: --gpu rtx3080

import random

import torch
from PIL import Image
from torch import nn
from torchvision.transforms import functional as F

random.seed(0)
torch.manual_seed(0)


class Photos(torch.utils.data.Dataset):
    shapes = random.choices([(640, 480), (640, 384), (384, 640)], [90, 7, 3], k=8000)

    def __len__(self):
        return len(self.shapes)

    def __getitem__(self, index):
        return F.to_tensor(F.resize(Image.new("RGB", self.shapes[index]), random.choice(range(480, 801, 32))))


def pad(images):
    height, width = (max(each.shape[side] for each in images) for side in (1, 2))
    return torch.stack([nn.functional.pad(x, (0, width - x.shape[2], 0, height - x.shape[1])) for x in images])


net = nn.Sequential(nn.Conv2d(3, 64, 1), *(nn.Sequential(nn.Conv2d(64, 64, 1), nn.ReLU()) for _ in range(3))).cuda()
optimizer = torch.optim.SGD(net.parameters(), 0.1)
loader = torch.utils.data.DataLoader(Photos(), 4, shuffle=True, collate_fn=pad)
for _epoch in range(100):
    for images in loader:
        net(images.cuda()).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
