"""One layer's step, as Liger's benchmarks run it. A case is LAYER:PROVIDER:SIZE. Gives peak allocated."""

import torch
from forking import each_case
from liger_kernel.ops.swiglu import LigerSiLUMulFunction
from torch import nn

BF16 = {"device": "cuda", "dtype": torch.bfloat16}


def swiglu(provider, length):
    x = torch.randn(4, length, 4096, requires_grad=True, **BF16)
    gate, up, down = (nn.Linear(*sizes, bias=False, **BF16) for sizes in ((4096, 11008), (4096, 11008), (11008, 4096)))

    def step():
        y = down(LigerSiLUMulFunction.apply(gate(x), up(x)) if provider == "liger" else nn.SiLU()(gate(x)) * up(x))
        y.backward(torch.randn_like(y), retain_graph=True)

    return step


def embedding(provider, vocabulary):
    layers = [nn.Embedding(vocabulary, 4096, device="cuda") for _ in range(2)]  # the other is Liger's, and unused
    layers.append(torch.compile(layers[0]))
    tokens = torch.randint(vocabulary, (8, 2048), device="cuda")

    def step():
        y = layers[2 * (provider == "torch_compile")](tokens)
        y.backward(torch.randn_like(y))

    return step


def cross_entropy(_, vocabulary):
    logits = torch.randn(8 * 2048, vocabulary, requires_grad=True, device="cuda")
    labels = torch.randint(vocabulary, (8 * 2048,), device="cuda")
    return lambda: nn.functional.cross_entropy(logits, labels).backward()


def measure(layer, provider, size):
    step = globals()[layer](provider, int(size))
    for _ in range(3):
        torch.cuda.reset_peak_memory_stats()
        step()
    return torch.cuda.max_memory_allocated()


each_case(measure)
