"""Llama 3.2 3B, written after torchtune's recipe. A case is how many rows of its table of flags are turned on.

The real rows are Alpaca's. These are taken to have 192 tokens, or 256 in a pack, and attend within themselves.
"""

import contextlib

import torch
from timing import each_case
from torch import nn
from torch.nn.functional import cross_entropy, linear, scaled_dot_product_attention, silu
from torch.utils.checkpoint import checkpoint

PACKED, COMPILED, CHUNKED, CHECKPOINTED, IN_BACKWARD, OFFLOADED, EIGHT_BITS, LORA, QLORA = range(1, 10)
WIDTH, INNER, HEAD, SHARED, VOCABULARY, RANK = 3072, 8192, 128, 1024, 128256, 64


class Linear(nn.Module):
    def __init__(self, flags, inputs, outputs, adapted=True):
        super().__init__()
        self.shape = outputs, inputs
        if flags >= QLORA:
            self.codes = torch.zeros(outputs * inputs // 64, 32, dtype=torch.uint8)
            self.scales, self.levels = torch.ones(len(self.codes), 1), torch.ones(16)
        self.weight = nn.Parameter(torch.empty(self.shape), flags < LORA) if flags < QLORA else None
        adapts = adapted and flags >= LORA
        self.adapter = adapts and nn.Sequential(nn.Linear(inputs, RANK, False), nn.Linear(RANK, outputs, False))

    def forward(self, x):
        weight = self.weight
        if weight is None:
            codes = torch.stack([self.codes >> 4, self.codes & 15], -1).flatten(1)
            weight = (self.levels[codes.long()] * self.scales).view(self.shape)
        return linear(x, weight) + 2 * self.adapter(x) if self.adapter else linear(x, weight)


def norm(x, scale):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).type_as(x) * scale


def rotate(x, turns):
    (even, odd), (cos, sin) = x.float().unflatten(-1, (-1, 2)).unbind(-1), turns.unbind(-1)
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(3).type_as(x)


class Layer(nn.Module):
    def __init__(self, flags):
        super().__init__()
        self.query, self.out = Linear(flags, WIDTH, WIDTH), Linear(flags, WIDTH, WIDTH)
        self.key, self.value = Linear(flags, WIDTH, SHARED, adapted=False), Linear(flags, WIDTH, SHARED)
        self.gate, self.up, self.down = (Linear(flags, *x) for x in ((WIDTH, INNER), (WIDTH, INNER), (INNER, WIDTH)))
        self.first, self.second = (nn.Parameter(torch.ones(WIDTH), flags < LORA) for _ in range(2))

    def forward(self, x, turns):
        y = norm(x, self.first)
        query, key, value = (each(y).unflatten(-1, (-1, HEAD)) for each in (self.query, self.key, self.value))
        key, value = (each.transpose(1, 2).repeat_interleave(3, 1) for each in (rotate(key, turns), value))
        mixed = scaled_dot_product_attention(rotate(query, turns).transpose(1, 2), key, value, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        y = norm(x, self.second)
        return x + self.down(silu(self.gate(y)) * self.up(y))


def summed_loss(logits, labels):
    return cross_entropy(logits.float().flatten(0, 1), labels.flatten(), reduction="sum")


def offloading():
    """What checkpoints keep goes to the host and back, on a stream of its own."""
    aside = torch.cuda.Stream()

    def move(tensor, device):
        with torch.cuda.stream(aside):
            return (
                tensor.to(device, non_blocking=True) if tensor.shape[-1:] == (WIDTH,) and tensor.dim() == 3 else tensor
            )

    return torch.autograd.graph.saved_tensors_hooks(lambda x: move(x, "cpu"), lambda x: move(x, "cuda"))


def optimizer_for(flags, parameters):
    if flags == EIGHT_BITS:
        import bitsandbytes

        return bitsandbytes.optim.AdamW8bit(parameters)
    return torch.optim.AdamW(parameters, fused=True)


def prepare(flags):
    flags = int(flags)
    torch.set_default_dtype(torch.bfloat16)
    with torch.device("cuda"):
        layers, words = nn.ModuleList(Layer(flags) for _ in range(28)), nn.Embedding(VOCABULARY, WIDTH)
        tokens = torch.randint(1000, (32, 256) if flags >= PACKED else (2, 192))
        turns = torch.ones(tokens.shape[1], 1, HEAD // 2, 2, dtype=torch.float32)
    words.requires_grad_(flags < LORA)
    loss = torch.compile(summed_loss, dynamic=False) if flags >= COMPILED else summed_loss
    for layer in layers if flags >= COMPILED else ():
        layer.compile(dynamic=False)
    trained, optimizers = [each for each in (*layers.parameters(), words.weight) if each.requires_grad], []
    for group in [[each] for each in trained] if IN_BACKWARD <= flags < LORA else [trained]:
        optimizers.append(optimizer_for(flags, group))

    def train():
        x = words(tokens)
        with offloading() if flags >= OFFLOADED else contextlib.nullcontext():
            for layer in layers:
                x = checkpoint(layer, x, turns, use_reentrant=False) if flags >= CHECKPOINTED else layer(x, turns)
        chunks = zip(*(each.chunk(8 if flags >= CHUNKED else 1) for each in (norm(x, 1), tokens)), strict=True)
        sum(loss(linear(part, words.weight), labels) for part, labels in chunks).backward()
        for optimizer in optimizers:  # which costs what it does inside backward
            optimizer.step()
            optimizer.zero_grad()

    train()
    return train


each_case(prepare)
