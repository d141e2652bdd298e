"""PyG's GAT learns a field on 1,000 coarse meshes for 200 epochs, and is then tested on a fine one.

The fine mesh has 4.13 million edges with its self-loops, and a layer holds two tensors of 512 floats for each: 15.8
GiB. With the vertices' features, the short version needs 20.7 GiB.
"""

# /// field
# command = "python pyg_meshes.py"
# gpu = "rtx3060"
# verdict = "oom"
# late = "the test, after all training"
# need = [19, 23]
# short = "--epochs 2 --meshes 32"
# small = "--epochs 2 --meshes 32 --side 8 --test-side 16"
# ///

import argparse

import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GAT

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=200)
parser.add_argument("--meshes", type=int, default=1000)
parser.add_argument("--side", type=int, default=48)
parser.add_argument("--test-side", type=int, default=768)
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"


def meshes(count, side):
    """Triangulated tori: each vertex has six neighbours."""
    vertices = torch.arange(side * side).view(side, side)
    shifts = [(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, -1)]
    edges = torch.cat([torch.stack([vertices, vertices.roll(shift, (0, 1))]).flatten(1) for shift in shifts], 1)
    return [Data(torch.rand(side * side, 6), edges, y=torch.rand(side * side, 3)) for _ in range(count)]


def loss_of(batch):
    batch = batch.to(device)
    return torch.nn.functional.mse_loss(model(batch.x, batch.edge_index), batch.y)


@torch.no_grad()
def evaluate(loader):
    model.eval()
    return sum(loss_of(batch).item() for batch in loader) / len(loader)


model = GAT(6, 512, num_layers=4, out_channels=3, heads=8).to(device)
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=5)
training = DataLoader(meshes(args.meshes, args.side), 8, shuffle=True)
validation = DataLoader(meshes(args.meshes // 8, args.side), 8)
best, best_epoch = float("inf"), 0
for epoch in range(args.epochs):
    model.train()
    for batch in training:
        optimizer.zero_grad()
        loss_of(batch).backward()
        optimizer.step()
    score = evaluate(validation)
    scheduler.step(score)
    print(f"epoch {epoch}: validation loss {score:.4f}")
    if score < best:
        best, best_epoch = score, epoch
        torch.save(model.state_dict(), "best.pt")
    elif epoch - best_epoch >= 20:
        break
model.load_state_dict(torch.load("best.pt"))
print("test loss", evaluate(DataLoader(meshes(1, args.test_side))))
