"""GPT-2 124M, as it is at each step of Sebastian Raschka's speed-ups."""

import torch
from torch import nn

WIDTH, HEADS, LENGTH = 768, 12, 1024


class PlainNorm(nn.LayerNorm):
    def forward(self, x):
        spread = torch.sqrt(x.var(-1, keepdim=True, unbiased=False) + self.eps)
        return self.weight * ((x - x.mean(-1, keepdim=True)) / spread) + self.bias


class PlainGELU(nn.Module):
    def forward(self, x):
        return 0.5 * x * (1 + torch.tanh(0.7979 * (x + 0.044715 * x**3)))


class Block(nn.Module):
    def __init__(self, step):
        super().__init__()
        norm, gelu = (nn.LayerNorm, nn.GELU("tanh")) if step >= 6 else (PlainNorm, PlainGELU())
        widths = [3 * WIDTH] if step >= 7 else [WIDTH] * 3
        self.qkv, self.out = nn.ModuleList(nn.Linear(WIDTH, x, bias=False) for x in widths), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), gelu, nn.Linear(4 * WIDTH, WIDTH))
        self.first, self.second, self.drop = norm(WIDTH), norm(WIDTH), nn.Dropout(0.1)

    def attend(self, x):
        if len(self.qkv) == 1:
            heads = self.qkv[0](x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
            mixed = nn.functional.scaled_dot_product_attention(*heads, dropout_p=0.1, is_causal=True)
        else:
            query, key, value = (each(x).unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in self.qkv)
            later = torch.ones(LENGTH, LENGTH, device=x.device).triu(1).bool()
            mixed = self.drop(((query @ key.mT).masked_fill_(later, -torch.inf) / 8).softmax(-1)) @ value
        return self.out(mixed.transpose(1, 2).flatten(2))

    def forward(self, x):
        x = self.drop(self.attend(self.first(x))) + x
        return self.drop(self.mlp(self.second(x))) + x


class GPT(nn.Module):
    def __init__(self, step):
        super().__init__()
        vocabulary, norm = 50304 if step >= 9 else 50257, nn.LayerNorm if step >= 6 else PlainNorm
        self.words, self.places = nn.Embedding(vocabulary, WIDTH), nn.Embedding(LENGTH, WIDTH)
        blocks = (Block(step) for _ in range(12))
        self.rest = nn.Sequential(nn.Dropout(0.1), *blocks, norm(WIDTH), nn.Linear(WIDTH, vocabulary, False))

    def forward(self, tokens):
        words, places = self.words(tokens), self.places(torch.arange(LENGTH, device=tokens.device))
        return self.rest(words + places)


def trainer(step):
    """Gives the function that takes one step of the optimizer."""
    torch.set_float32_matmul_precision("high" if step >= 2 else "highest")
    model = GPT(step).cuda().to(torch.bfloat16 if step >= 5 else torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), fused=step >= 3 or None)
    run = torch.compile(model, dynamic=False) if step >= 8 else model

    def train():
        optimizer.zero_grad()
        tokens = torch.randint(50257, (32 if step >= 10 else 8, LENGTH)).cuda()
        nn.functional.cross_entropy(run(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()

    return train
