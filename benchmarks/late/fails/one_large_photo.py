"""3,000 photos of 128 x 128 in a folder, and one of 6000 x 6000 (8.6 GiB for each layer's output)."""

import os

import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

torch.manual_seed(0)
os.makedirs("photos/a", exist_ok=True)
for i in range(3000):
    Image.new("RGB", (6000, 6000) if i == 2345 else (128, 128)).save(f"photos/a/{i:04}.png")
data = datasets.ImageFolder("photos", transforms.ToTensor())
model = nn.Sequential(
    nn.Conv2d(3, 64, 3, padding=1), nn.GELU(), nn.Conv2d(64, 64, 3, padding=1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
).cuda()
opt = torch.optim.Adam(model.parameters())
for _epoch in range(10):
    for x, y in DataLoader(data, batch_size=1, shuffle=True):
        loss = nn.functional.cross_entropy(model(x.cuda()), y.cuda())
        opt.zero_grad()
        loss.backward()
        opt.step()
