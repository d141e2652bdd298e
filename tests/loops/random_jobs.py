"""Small training scripts, put together at random from loops, sizes, branches and leaks."""

import random
import textwrap

HEAD = """
import collections, itertools, random, torch
from torch.utils.data import DataLoader, Dataset
random.seed({seed})
net = torch.nn.Linear(2048, 2048, bias=False).cuda()
kept, recent, named, total, step, wait, scale = [], collections.deque(maxlen={some}), {{}}, 0, 0, {late}, 1

def rows(count):
    return torch.empty(count, 2048, device="cuda")

def evaluate(count):
    with torch.no_grad():
        return net(rows(count))

class Items(Dataset):
    def __len__(self):
        return 4 * {inner}
    def __getitem__(self, index):
        return torch.zeros({big} // 4 if index == {rare} else 16 + index % 50)

joined = cache = rows(1)
scheduler = torch.optim.lr_scheduler.StepLR(torch.optim.SGD(net.parameters(), 0), {period})
scheduler.optimizer.step()
log = open("log{seed}.txt", "w", buffering=1)

class Counted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros((), dtype=torch.long))
        self.calls = 0
        self.register_forward_pre_hook(lambda module, _: setattr(module, "calls", module.calls + 1))
    def forward(self):
        self.seen += 1

class Swarm:
    time = 0
    def step(self):
        self.time += 1
        return [0] * (3 if self.time < {late} else 9)

counted, swarm = Counted(), Swarm()

def sizes():
    for at in range({steps}):
        yield {big} if at == {late} else 200
"""
# Each defines `epoch` and `size`, for a body at this depth.
LOOPS = [
    (1, "for index in range({steps}):\n    epoch, size = index // {inner}, 200"),
    (1, "while step < {steps}:\n    epoch, size = step // {inner}, 300"),
    (1, "for index in itertools.count():\n    epoch, size = index // {inner}, 100\n    if index >= {steps}: break"),
    (1, "for index, size in enumerate(sizes()):\n    epoch = index // {inner}"),
    (2, "for epoch in range({epochs}):\n    {each_epoch}\n    for index in range({inner}):\n        size = 256"),
    (
        2,
        "for epoch in range({epochs}):\n    {each_epoch}\n"
        "    for batch in DataLoader(Items(), 4, collate_fn=torch.nn.utils.rnn.pad_sequence):\n"
        "        size = batch.numel()",
    ),
]
EACH_EPOCH = [
    "pass",
    "kept.clear()",
    "total = 0",
    "last = evaluate({big} // 3)",
    "epoch == {epoch} and evaluate({big})",
]
SIZES = [
    "pass",
    "size += step * {big} // {steps}",
    "size += min({big}, step * {some})",
    "size += {stages}[min(epoch, 7)]",
    "size += {{{late}: {big}}}.get(step, 0)",
    "size += random.randrange({big})",
    "size += {big} * (random.random() < 0.004)",
    "size += max(0, {big} - abs(step - {late}) * 200)",
    "scheduler.step()\nsize += {stages}[min(scheduler.last_epoch // {period}, 7)]",
    "counted()\nsize += {big} * ({late} < counted.calls < {late} + 30)",
    "counted()\nsize += {big} if counted.seen % {period} == 0 else 0",
    "size += {big} // 9 * len(swarm.step())",
]
BRANCHES = [
    "if step % {period} == {period} - 1: evaluate({big})",
    "if step == {late}: scale = 3",
    "if step > {steps} + 5: evaluate(9 * {big})",
    "if epoch == {epoch} and step % {some} == 0: evaluate({big})",
    "wait -= 1\nif not wait: evaluate({big})",
    "due = step // {period} != (step + 1) // {period}\nif due: best = evaluate({big} // 2)",
    "if step % {period} == 0: kept = []",
    "if step % {some} == 0: net.zero_grad()",
]
LEAKS = [
    "kept.append(rows({leak}))",
    "recent.append(rows(4 * {leak}))",
    "named[step] = rows({leak})",
    "named[step % {period}] = rows({leak})",
    "total += net(rows({leak})).mean()",
    "kept.append(loss.item())",
    "joined = torch.cat([joined, rows({leak} // 2)])",
    "latest = rows(size)",
    "cache = torch.cat([cache, rows({leak} // 2)])[-{period} * {leak} // 2 :]",
    "named[f'item{{step}}'] = loss.item()",
    "print(step, file=log)",
    "if step % {some} == 0: kept.append(rows(16 * {leak}))",
    "if step > {late}: kept.append(rows({leak}))",
]
ENDS = [
    "pass",
    "evaluate({big})",
    "evaluate(40 * len(kept) + 1)",
    "evaluate(40 * len([named[key] for key in sorted(named, key=str)]) + 1)",
    "evaluate(40 * len(open(log.name).readlines()) + 1)",
]


def script(seed):
    draw = random.Random(seed)
    epochs, inner = draw.randint(3, 12), draw.randint(60, 140)
    steps, big = epochs * inner, draw.randrange(4000, 50_000)
    numbers = {
        "seed": seed, "epochs": epochs, "inner": inner, "steps": steps, "big": big, "some": draw.randint(3, 40),
        "late": draw.randrange(steps // 3, steps * 5 // 4), "period": draw.randrange(50, steps * 5 // 4),
        "rare": draw.randrange(5 * inner), "epoch": draw.randrange(epochs + 2), "leak": draw.choice([16, 64, 128]),
        "stages": [draw.choice([0, 500, big]) for _ in range(8)],
    }  # fmt: skip
    numbers["each_epoch"] = draw.choice(EACH_EPOCH).format(**numbers)
    depth, loop = draw.choice(LOOPS)
    body = [
        draw.choice(SIZES),
        "loss = net(rows(size * scale)).mean()\nloss.backward()",
        *draw.sample(BRANCHES, draw.randint(0, 3)),
        *draw.sample(LEAKS, draw.randint(0, 2)),
        "step += 1",
    ]
    parts = [HEAD, loop, textwrap.indent("\n".join(body), "    " * depth), draw.choice(ENDS), ""]
    return "\n".join(parts).format(**numbers)
