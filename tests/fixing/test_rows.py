"""The check that needs no values agrees with real slices on the CPU."""

import copy

import pytest
import torch
from torch import nn

from whyoom.remedies._rows import follow
from whyoom.remedies._slicing import Slicer


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.seen = function, []

    def forward(self, x):
        return self.function(x)


class Remembers(Function):
    def forward(self, x):
        self.seen.append(len(x))
        return x * len(self.seen)


IMAGES, TOKENS = (6, 4, 8, 8), (6, 5, 8)
CASES = {
    "convolutions": (
        nn.Sequential(nn.Conv2d(4, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 2)),
        IMAGES,
    ),
    "group and instance norm": (nn.Sequential(nn.GroupNorm(2, 4), nn.InstanceNorm2d(4), nn.Upsample(9)), IMAGES),
    "frozen batch norm": (nn.BatchNorm2d(4).eval(), IMAGES),
    "batch norm": (nn.BatchNorm2d(4, track_running_stats=False), IMAGES),
    "attention, batch first": (nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), TOKENS),
    "attention, time first": (nn.TransformerEncoderLayer(8, 2, 16, 0.0), TOKENS),
    "recurrence, batch first": (
        nn.Sequential(nn.LSTM(8, 3, batch_first=True), Function(lambda x: x[0][:, -1])),
        TOKENS,
    ),
    "recurrence, time first": (nn.Sequential(nn.GRU(8, 3), Function(lambda x: x[0])), TOKENS),
    "softmax in a row": (Function(lambda x: x.softmax(-1).mean(1)), TOKENS),
    "softmax over rows": (Function(lambda x: x.softmax(0)), TOKENS),
    "centred": (Function(lambda x: x - x.mean()), TOKENS),
    "all pairs": (Function(lambda x: (x[:, 0] @ x[:, 0].T).sum(1)), TOKENS),
    "rolled": (Function(lambda x: x.roll(1, 0)), TOKENS),
    "reversed": (Function(lambda x: x[list(range(len(x)))[::-1]]), TOKENS),
    "numbered": (Function(lambda x: x + torch.arange(len(x))[:, None, None]), TOKENS),
    "by the count": (Function(lambda x: x / len(x)), TOKENS),
    "scrambled": (Function(lambda x: x.reshape(5, -1, 8).transpose(0, 1)), TOKENS),
    "folded and unfolded": (Function(lambda x: x.flatten(0, 1).tanh().view(len(x), -1)), TOKENS),
    "remembers": (Remembers(None), TOKENS),
}


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("name", CASES)
def test_only_what_keeps_results_passes(name, dim):
    torch.manual_seed(0)
    module, x = copy.deepcopy(CASES[name][0]), torch.randn(CASES[name][1])
    sliced = Slicer(1, dim).to_slice(module, module.forward, (x,), {})
    objection, _ = follow(module, module.forward, ((x,), {}), sliced, dim)
    assert not getattr(module, "seen", None)
    try:
        same = torch.allclose(module(x), torch.cat([module(part) for part in x.chunk(2, dim)], dim), atol=1e-5)
    except (RuntimeError, ValueError, IndexError):
        same = False
    assert same or objection
    assert dim or not same or objection is None, objection
