"""Stage 1 writes a JSON line for each of 70,000 items; stage 2 reads the file and ranks all pairs (18.3 GiB)."""

import json

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

dev = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(
    nn.Linear(32, 256), *[m for _ in range(24) for m in (nn.ReLU(), nn.Linear(256, 256))], nn.Linear(256, 10)
).to(dev)
with torch.no_grad(), open("embeddings.jsonl", "w") as f:
    for (x,) in DataLoader(TensorDataset(torch.randn(70000, 32)), batch_size=8):
        for row in model(x.to(dev)).tolist():
            f.write(json.dumps(row) + "\n")
with open("embeddings.jsonl") as lines:
    z = torch.tensor([json.loads(line) for line in lines], device=dev)
print("RESULT", z.shape)
if dev == "cuda":
    print((z @ z.T).topk(5).indices.shape)
