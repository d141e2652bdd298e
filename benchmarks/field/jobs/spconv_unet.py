"""A sparse U-Net in spconv 2 that labels the voxels of terrain scans: 50 epochs of 1,200 scans, four at a time.

On the CPU, at full size, a batch keeps 0.76 GiB for backward. The model's state and the context add 0.36, and the
range allows for gradients and for the other tables of neighbours that the GPU's algorithm makes.
"""

# /// field
# command = "python spconv_unet.py"
# gpu = "rtx3090"
# verdict = "fits"
# need = [1, 1.9]
# small = "--epochs 1 --scans 8 --side 32"
# ///

import argparse

import spconv.pytorch as spconv
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=50)
parser.add_argument("--scans", type=int, default=1200)
parser.add_argument("--side", type=int, default=256)
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"
ALGORITHM = None if device == "cuda" else spconv.ConvAlgo.Native  # the only one with a CPU kernel


class Scans(Dataset):
    """Rolling ground, with one voxel above each cell of a square."""

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        x, y = torch.cartesian_prod(torch.arange(args.side), torch.arange(args.side)).T
        z = (32 + 8 * torch.sin(x / 20 + index) + 8 * torch.cos(y / 30)).long()
        return torch.stack([z, y, x], 1), torch.rand(len(z), 4), z % 20


def collate(scans):
    cells, features, labels = zip(*scans, strict=True)
    cells = [nn.functional.pad(scan, (1, 0), value=number) for number, scan in enumerate(cells)]
    return torch.cat(cells).int(), torch.cat(features), torch.cat(labels), len(scans)


def block(kind, inputs, outputs, key, **options):
    convolution = kind(inputs, outputs, indice_key=key, bias=False, algo=ALGORITHM, **options)
    return spconv.SparseSequential(convolution, nn.BatchNorm1d(outputs), nn.ReLU())


class Level(spconv.SparseModule):
    def __init__(self, width, *deeper):
        super().__init__()
        self.first = block(spconv.SubMConv3d, width, width, f"same{width}", kernel_size=3)
        self.inner = None
        if deeper:
            self.down = block(spconv.SparseConv3d, width, deeper[0], f"down{width}", kernel_size=2, stride=2)
            self.inner = Level(*deeper)
            self.up = block(spconv.SparseInverseConv3d, deeper[0], width, f"down{width}", kernel_size=2)
            self.last = block(spconv.SubMConv3d, 2 * width, width, f"same{width}", kernel_size=3)

    def forward(self, voxels):
        voxels = self.first(voxels)
        if self.inner is None:
            return voxels
        coarse = self.up(self.inner(self.down(voxels)))
        return self.last(coarse.replace_feature(torch.cat([voxels.features, coarse.features], 1)))


def loss_of(cells, features, labels, count):
    voxels = spconv.SparseConvTensor(features.to(device), cells.to(device), [64, args.side, args.side], count)
    return nn.functional.cross_entropy(model(voxels).features, labels.to(device))


stem = block(spconv.SubMConv3d, 4, 32, "same32", kernel_size=3)
model = spconv.SparseSequential(stem, Level(32, 64, 128, 256), nn.Linear(32, 20)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
training = DataLoader(Scans(args.scans), 4, shuffle=True, collate_fn=collate)
validation = DataLoader(Scans(args.scans // 4), 4, collate_fn=collate)
best, best_epoch = float("inf"), 0
for epoch in range(args.epochs):
    model.train()
    for step, batch in enumerate(training):
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"epoch {epoch}, step {step}: loss {loss.item():.3f}")
    model.eval()
    with torch.no_grad():
        score = sum(loss_of(*batch).item() for batch in validation) / len(validation)
    if score < best:
        best, best_epoch = score, epoch
        torch.save(model.state_dict(), "best.pt")
    elif epoch - best_epoch >= 10:
        break
