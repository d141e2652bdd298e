"""Predictions by id go into a dict and two lists, which are joined with pandas."""

import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

dev = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(
    nn.Linear(32, 256), *[m for _ in range(24) for m in (nn.ReLU(), nn.Linear(256, 256))], nn.Linear(256, 10)
).to(dev)

N = 50000
loader = DataLoader(TensorDataset(torch.arange(N), torch.randn(N, 32)), batch_size=8)
by_id, ids, preds = {}, [], []
with torch.no_grad():
    for idx, x in loader:
        out = model(x.to(dev)).argmax(1).cpu()
        ids += idx.tolist()
        preds += out.tolist()
        for i, o in zip(idx.tolist(), out.tolist(), strict=False):
            by_id[i] = o
print("RESULT", len(ids), len(set(ids)), len(preds), len(by_id))
table = pd.DataFrame({"id": range(N), "pred": preds})
table["again"] = [by_id[i] for i in table.id]
print("RESULT", table.shape)
