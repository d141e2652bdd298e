"""Forward and backward of one layer in plain PyTorch, as Liger times it. A case is LAYER and then its sizes."""

import torch
from timing import each_case
from torch import nn

BF16 = {"device": "cuda", "dtype": torch.bfloat16}


def gated(rows, width, inner):
    x = torch.randn(rows, width, requires_grad=True, **BF16)
    gate, up, down = (nn.Linear(*x, bias=False, **BF16) for x in ((width, inner), (width, inner), (inner, width)))

    def step():
        y = down(nn.functional.gelu(gate(x), approximate="tanh") * up(x))
        y.backward(torch.randn_like(y))

    return step


def loss(rows, vocabulary, width):
    """Of logits in float32, or with a width, of a head in bfloat16."""
    head = nn.Linear(width, vocabulary, bias=False, **BF16) if width else nn.Identity()
    x = torch.randn(rows, width or vocabulary, requires_grad=True, **(BF16 if width else {"device": "cuda"}))
    labels = torch.randint(vocabulary, (rows,), device="cuda")
    return lambda: nn.functional.cross_entropy(head(x), labels).backward()


def prepare(layer, *sizes):
    step = globals()[layer](*map(int, sizes))
    step()
    return step


each_case(prepare)
