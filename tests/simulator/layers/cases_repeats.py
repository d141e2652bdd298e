"""A call that has been repeated, and then one which differs in a way that its shapes do not show."""

import contextlib

import torch
from layer_kit import HALF, blank, cases
from torch.nn import functional


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@contextlib.contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@cases(
    deterministic={"change": deterministic},
    doubles={"change": doubles},
    native={"change": lambda: torch.backends.cudnn.flags(enabled=False)},
    stream={"change": lambda: torch.cuda.stream(torch.cuda.Stream())},
    workspace={"change": lambda: contextlib.nullcontext(torch._C._cuda_clearCublasWorkspaces())},
)
def repeated(change):
    images, rows, index = blank(4, 8, 32, 32), blank(512, 512), torch.zeros(512, dtype=torch.long, device="cuda")
    weight = blank(8, 8, 3, 3)

    @torch.no_grad()
    def calls():
        return functional.conv2d(images, weight), rows @ rows, rows.index_add(0, index, rows), index / 2

    def run():
        before = [calls() for _ in range(3)]
        with change():
            return before, calls()

    return run


@cases(alignment={})
def repeated_sum():
    flat = blank(4096 * 4096 + 1, dtype=HALF, grad=False)
    return lambda: [flat[start:][: 4096 * 4096].view(4096, 4096).sum(0) for start in (0, 0, 0, 1)]
