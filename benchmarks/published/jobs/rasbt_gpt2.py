"""GPT-2 124M in bfloat16, at steps 7 to 10 of Sebastian Raschka's speed-ups. A case is the step. Gives reserved."""

import torch
from forking import each_case
from torch import nn

WIDTH, HEADS, LENGTH = 768, 12, 1024


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH))
        self.first, self.second, self.drop = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH), nn.Dropout(0.1)

    def attend(self, x):
        heads = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*heads, dropout_p=0.1, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))

    def forward(self, x):
        x = self.drop(self.attend(self.first(x))) + x
        return self.drop(self.mlp(self.second(x))) + x


class GPT(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.words, self.places = nn.Embedding(vocabulary, WIDTH), nn.Embedding(LENGTH, WIDTH)
        blocks = (Block() for _ in range(12))
        self.rest = nn.Sequential(nn.Dropout(0.1), *blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, vocabulary, False))

    def forward(self, tokens):
        words, places = self.words(tokens), self.places(torch.arange(LENGTH, device=tokens.device))
        return self.rest(words + places)


def train(step):
    step = int(step)
    model = GPT(50304 if step >= 9 else 50257).cuda().bfloat16()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    run = torch.compile(model) if step >= 8 else model
    for _ in range(3):
        optimizer.zero_grad()
        tokens = torch.randint(50257, (32 if step >= 10 else 8, LENGTH)).cuda()
        nn.functional.cross_entropy(run(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()
    return torch.cuda.memory_reserved()


each_case(train)
