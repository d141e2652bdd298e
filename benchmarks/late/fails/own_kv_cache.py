"""Samples 64 continuations of up to 6,000 tokens. The cache gains 8 MiB a token, which is 47 GiB."""

import torch
from torch import nn

L, D, V, B, EOS = 16, 1024, 32000, 64, 2
emb, out = nn.Embedding(V, D).cuda(), nn.Linear(D, V).cuda()
qkv = nn.ModuleList(nn.Linear(D, 3 * D) for _ in range(L)).cuda()
cache = [None] * L
token = torch.ones(B, 1, dtype=torch.long, device="cuda")
done = torch.zeros(B, dtype=torch.bool, device="cuda")
with torch.no_grad():
    for _t in range(6000):
        h = emb(token)
        for i, layer in enumerate(qkv):
            q, k, v = layer(h).chunk(3, -1)
            if cache[i] is not None:
                k, v = torch.cat([cache[i][0], k], 1), torch.cat([cache[i][1], v], 1)
            cache[i] = (k, v)
            h = h + torch.softmax(q @ k.transpose(1, 2) / 32, -1) @ v * 0.1
        token = torch.multinomial(out(h[:, -1]).softmax(-1), 1)
        done |= token[:, 0] == EOS
        if done.all():
            break
