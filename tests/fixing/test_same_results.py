"""Random small jobs are changed wherever `--keep-results` would allow it. On the CPU they must learn the same weights.

What decides is the code that decides in a simulation, here run in this process. The reference is the plain job.
"""

import random
from collections import Counter

import numpy as np
import pytest
import torch

import whyoom
from whyoom.core.capture.events import Accumulated
from whyoom.fixing.levers import accumulation
from whyoom.fixing.source import Source
from whyoom.remedies._rows import follow
from whyoom.remedies._state import reaches_outside
from whyoom.runtime.knobs import steps
from whyoom.runtime.knobs.accumulation import Follower
from whyoom.runtime.process import patches

HEAD = """
import copy, random, numpy as np, torch, torch.nn.functional as F
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR, StepLR
outer, calls, scale = np.random.default_rng(1), 0, torch.ones(()).double()

class Layer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.own, self.count = function, random.Random(2), 0
        self.register_buffer("mean", torch.zeros(6, dtype=torch.float64))
        self.u = nn.Parameter(torch.ones(6, dtype=torch.float64), requires_grad=False)

def layer(forward):
    return type("Own", (Layer,), {"forward": forward})(None)

def counts(self, x):
    self.count += 1
    return x * (1 + 1 / self.count)

def counts_outside(self, x):
    global calls
    calls += 1
    return x * (1 + 1 / calls)

def averages(self, x):
    self.mean.data.lerp_(x.detach().mean(0), 0.5)
    return x * (1 + self.mean.clone())

def watches(self, x):
    self.mean.lerp_(x.detach().mean(0), 0.5)
    return x

def iterates(self, x):
    self.u.data = (self.u.data + 1).sqrt()
    return x * self.u.clone()
"""
PLAIN = ["nn.Tanh()", "nn.LayerNorm(6)", "nn.GroupNorm(2, 6)", "nn.GELU()", "layer(lambda self, x: x.softmax(-1))"]
AWKWARD = [
    "nn.BatchNorm1d(6)",
    "nn.utils.spectral_norm(nn.Linear(6, 6))",
    "nn.utils.parametrizations.spectral_norm(nn.Linear(6, 6))",
    "nn.Dropout(0.3)",
    "layer(lambda self, x: F.dropout(x, 0.3))",
    "layer(lambda self, x: x + torch.randn_like(x))",
    "layer(lambda self, x: x * (1 + torch.rand(())))",
    "layer(lambda self, x: x * (1 + random.random()))",
    "layer(lambda self, x: x * (1 + np.random.rand()))",
    "layer(lambda self, x: x * (1 + self.own.random()))",
    "layer(lambda self, x: x * (1 + outer.random()))",
    "layer(lambda self, x: x - x.detach().mean(0))",
    *(f"layer({name})" for name in ("counts", "counts_outside", "averages", "watches", "iterates")),
]
# In each pair, the first holds what accumulating can keep.
LOSSES = (
    [
        "F.mse_loss(out, x)",
        "F.cross_entropy(out, y)",
        "(out - x).abs().sum(1).mean() * 0.5",
        "F.mse_loss(out, x, reduction='sum') / len(x)",
        "F.cross_entropy(out, y, reduction='none').mean() + 0.1 * model[0][0].weight.square().sum()",
    ],
    [
        "F.mse_loss(out, x, reduction='sum') * 0.01",
        "F.cross_entropy(out @ x.T, torch.arange(len(x)))",
        "F.mse_loss(out, x).sqrt()",
        "F.cross_entropy(out, y, ignore_index=0)",
        "F.cross_entropy(out, y, weight=torch.arange(1.0, 7).double())",
        "(out[:, 0] * (y > 1)).sum() / (y > 1).sum().clamp(min=1)",
        "(out[:, 0] * (x[:, 0] - x[:, 0].mean())).mean()",
        "F.mse_loss(out, x) + out.square().sum() * 0.01",
        "F.mse_loss(out, x.roll(1, 0))",
        "(scale.data.lerp_(out.detach().std(), 0.5), F.mse_loss(out / scale.clone(), x))[1]",
    ],
)
SCALES = ([" / ACCUM", " * (1 / ACCUM)"], [""])
SAMPLES = ([192], [200, 172])
LOOPS = (["enumerate(loader)"], ["zip(range(8), loader)"])
SCHEDULERS = (
    ["StepLR(optimizer, 2, 0.5)", "CosineAnnealingLR(optimizer, len(loader) // ACCUM)"],
    ["CosineAnnealingLR(optimizer, len(loader))", "LambdaLR(optimizer, lambda step: 1 / (1 + step / len(loader)))"],
)
CLIP = "nn.utils.clip_grad_norm_(model.parameters(), 0.05)"
AFTER_EACH_BATCH = (
    ["total += loss.detach()", "print(loss.item(), out.argmax(1).eq(y).float().mean().sqrt())"],
    [CLIP, "scheduler.step()", "optimizer.zero_grad() if i % ACCUM != ACCUM - 1 else 0", "if i >= 5: break"],
)
JOB = """
model = nn.Sequential({blocks}).double()
data = torch.utils.data.TensorDataset(torch.randn({samples}, 6).double(), torch.randint(6, ({samples},)))
change(model)
loader, total = torch.utils.data.DataLoader(data, BATCH, shuffle=True), torch.zeros(())
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
scheduler = {scheduler}
for i, (x, y) in {loop}:
    out = model(x)
    loss = {loss}
    (loss{scale}).backward()
    {after}
    if (i + 1) % ACCUM == 0:
        {clip}
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
"""
BATCH, SEEDS = 48, range(150)


def job_of(seed, *, awkward_layers):
    draw = random.Random(seed)

    def pick(pair, chance=0.12):
        return draw.choice(pair[draw.random() < chance])

    blocks = [f"nn.Sequential(nn.Linear(6, 6), {pick((PLAIN, AWKWARD), awkward_layers)}, nn.Tanh())" for _ in range(2)]
    parts = {"samples": SAMPLES, "scheduler": SCHEDULERS, "loop": LOOPS, "scale": SCALES, "after": AFTER_EACH_BATCH}
    chosen = {name: pick(pair) for name, pair in parts.items()}
    return JOB.format(blocks=", ".join(blocks), loss=pick(LOSSES, 0.3), clip=draw.choice([CLIP, "pass"]), **chosen)


def with_one_awkward_part():
    """Chance seldom leaves such a part alone, and another would be objected to in its place."""
    pairs = {"samples": SAMPLES, "scheduler": SCHEDULERS, "loop": LOOPS, "scale": SCALES, "after": AFTER_EACH_BATCH}
    pairs |= {
        "loss": LOSSES,
        "blocks": [[f"nn.Sequential(nn.Linear(6, 6), {x})" for x in xs] for xs in (PLAIN, AWKWARD)],
    }
    plain = {name: pair[0][0] for name, pair in pairs.items()}
    return [JOB.format(clip="pass", **plain | {name: part}) for name, pair in pairs.items() for part in pair[1]]


def train(job, *, rows=BATCH, passes=1, change=lambda model: None):
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    variables = {"BATCH": rows, "ACCUM": passes, "change": change, "__name__": "job"}
    exec(HEAD + job, variables)
    return variables["model"].state_dict()


def watched(job, follower=None, **settings):
    """The weights, and the schedule at the first step."""
    before, told = len(patches.applied()), []
    hook = steps.watch(follower, lambda _: told.append((steps.schedule(), follower and follower.accumulates)))
    try:
        return train(job, **settings), told
    finally:
        hook.remove()
        patches.undo(patches.applied()[before:])
        if follower is not None and not told:
            follower.__exit__(None, None, None)


def are_same(these, those):
    return all(torch.allclose(these[name], those[name], rtol=1e-9, atol=1e-11) for name in these)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_accumulation():
    outcomes = Counter()
    for job in (*with_one_awkward_part(), *(job_of(seed, awkward_layers=0.12) for seed in SEEDS)):
        follower = Follower(23, 7)
        _, told = watched(job, follower, rows=23, passes=7)
        shown = Accumulated(0, follower.objection, follower.samples, follower.weighs_parts, follower.draws)
        why = (
            accumulation.objection(shown, BATCH, [Source("job.py", job)], "accum") if told and told[0][1] else "unseen"
        )
        (plain, old), (changed, new) = watched(job), watched(job, rows=BATCH // 4, passes=4)
        said = "changes" if why or old != new else "in distribution" if shown.draws else "same"
        assert said != "same" or are_same(plain, changed), job
        assert said != "in distribution" or "ropout" in job or "randn_like" in job, job
        outcomes[said, are_same(plain, changed)] += 1
    # Nor is it so wary that it never says so.
    assert outcomes["same", True] > 30 and outcomes["changes", True] <= outcomes["same", True] / 10, outcomes


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("remedy", ["checkpointed", "chunked"])
def test_recomputing(remedy):
    said = Counter()
    for seed in SEEDS[:80]:
        job, verdicts = job_of(seed, awkward_layers=0.6), set()

        def change(model, verdicts=verdicts):
            for block in model:
                x = torch.ones(BATCH, 6).double()
                if remedy == "checkpointed":
                    why, draws = reaches_outside(block), False
                else:
                    why, draws = follow(block, block.forward, ((x,), {}), {(0, 0): x}, 0)
                verdicts.add("refused" if why else "in distribution" if draws else "same")
                if not why:
                    whyoom.checkpointed(block) if remedy == "checkpointed" else whyoom.chunked(block, 10)

        is_same = are_same(train(job), train(job, change=change))
        assert is_same or ("in distribution" in verdicts and ("ropout" in job or "randn_like" in job)), job
        said.update(verdicts)
    assert said["same"] > 40 and said["refused"], said


def test_a_slice_is_recomputed_with_its_own_draws():
    """Whoever chunks such a module by hand gets the gradient of what was computed."""

    class Scaled(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x * (1 + random.random()))

    module = whyoom.chunked(Scaled(1, 1, bias=False), 2)
    out = module(torch.ones(6, 1)).sum()
    out.backward()
    torch.testing.assert_close(module.weight.grad * module.weight, out.view(1, 1))
