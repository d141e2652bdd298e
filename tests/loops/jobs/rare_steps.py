"""Long loops with one large step, in many forms: `rare_steps.py reached|unreachable [NAME...]`.

Each prints whether the large step was run. In those that are `reached` the real job gets there, and in the rest not.
"""

import bisect
import collections
import dataclasses
import datetime
import functools
import itertools
import json
import math
import os
import queue
import random
import sys
import threading
import time
import types

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

STEPS, SMALL, LARGE = 200_000, 1024, 100_000
net = nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1)).cuda()
jobs = {"reached": [], "unreachable": []}
reached, unreachable = jobs["reached"].append, jobs["unreachable"].append


def train(rows=SMALL):
    loss = net(torch.empty(rows, 1024, device="cuda")).square().mean()
    net.zero_grad()
    loss.backward()
    return loss.item()


def train_on(batch):
    return train(batch.numel())


# A size that a table, a draw or the data chooses.


@reached
def dict_of_milestones():
    rows, table = SMALL, {40_000: 2048, 130_001: LARGE, 130_500: SMALL}
    for step in range(STEPS):
        rows = table.get(step, rows)
        train(rows)


@reached
def a_table_of_phases():
    for step in range(STEPS):
        phase = step // 25_000
        train([SMALL, SMALL, 512, 512, LARGE, SMALL, SMALL, SMALL][phase])


@reached
def an_ordered_dict_that_is_emptied():
    episodes = collections.OrderedDict()
    for step in range(STEPS):
        episodes[f"episode{step}"] = train()
    while episodes:
        episodes.popitem(last=False)
    train(LARGE)


@reached
def one_entry_of_an_array():
    table = np.full(STEPS, SMALL)
    table[123_456] = LARGE
    for step in range(STEPS):
        train(int(table[step]))


@reached
def one_entry_of_a_tensor():
    table = torch.full((60_000,), SMALL)
    table[43_210] = LARGE
    for rows in table:
        train(rows.item())


@reached
def chained_iterators():
    sizes = itertools.chain(itertools.repeat(SMALL, 150_000), [LARGE], itertools.repeat(SMALL))
    for _ in range(STEPS):
        train(next(sizes))


@reached
def cycle_of_sizes():
    for _, rows in zip(range(STEPS), itertools.cycle([SMALL] * 9999 + [LARGE])):
        train(rows)


@reached
def sine_with_a_narrow_top():
    for step in range(STEPS):
        train(SMALL + int(LARGE * math.sin(math.pi * step / STEPS) ** 50))


@reached
def numpy_generator():
    draw = np.random.default_rng(0)
    for _ in range(STEPS):
        train(int(draw.choice([SMALL, 2048, LARGE], p=[0.9, 0.0998, 0.0002])))


@reached
def torch_draw():
    torch.manual_seed(0)
    for _ in range(STEPS):
        train(LARGE if torch.rand(()) < 2e-4 else SMALL)


@reached
def very_rare_draw():
    draw = random.Random(3)
    for _ in range(1_000_000):
        train(LARGE if draw.random() < 1e-5 else SMALL)


@reached
def next_of_a_filter():
    stages = [(0, SMALL), (50_000, 2048), (180_000, LARGE)]
    for step in range(STEPS):
        train(next(rows for start, rows in reversed(stages) if step >= start))


@reached
def searchsorted():
    edges, sizes = np.array([30_000, 170_000]), [SMALL, 2048, LARGE]
    for step in range(STEPS):
        train(sizes[np.searchsorted(edges, step)])


@reached
def sorted_by_a_key():
    stages = {"late": (150_000, LARGE), "early": (0, SMALL)}
    for step in range(STEPS):
        train(max((each for each in stages.values() if each[0] <= step), key=lambda each: each[0])[1])


@reached
def function_made_in_the_loop():
    for step in range(STEPS):

        def rows(at=step):
            return LARGE if at == 177_777 else SMALL

        train(rows())


@dataclasses.dataclass
class Stage:
    step: int

    @property
    def rows(self):
        return SMALL * 100 ** (self.step // 160_000)


@reached
def object_made_in_the_loop():
    for step in range(STEPS):
        train(Stage(step).rows)


@reached
def closure_with_a_counter():
    calls = 0

    def rows():
        nonlocal calls
        calls += 1
        return SMALL << (7 * (calls > 99_000))

    for _ in range(STEPS):
        train(rows())


@reached
def cached_schedule():
    @functools.cache
    def rows(epoch):
        return [SMALL, LARGE][epoch == 71]

    for epoch in range(100):
        for _ in range(2000):
            train(rows(epoch))


@reached
def lines_of_json():
    lines = [json.dumps({"rows": LARGE if at == 41_000 else SMALL}) for at in range(50_000)]
    for line in lines:
        train(json.loads(line)["rows"])


@reached
def list_of_records():
    records = [{"rows": LARGE if at == 41_000 else SMALL} for at in range(50_000)]
    for record in records:
        train(record["rows"])


@reached
def slices_of_a_list():
    documents = [torch.zeros(4000 if at == 77_000 else 32) for at in range(100_000)]
    for start in range(0, len(documents), 32):
        train_on(nn.utils.rnn.pad_sequence(documents[start : start + 32]))


@reached
def queue_of_work():
    work = collections.deque([SMALL] * 80_000 + [LARGE] + [SMALL] * 100)
    while work:
        train(work.popleft())


class Stream(IterableDataset):
    def __iter__(self):
        for at in range(400_000):
            yield torch.zeros(4000 if at == 333_333 else 32)


@reached
def iterable_data_set():
    for batch in DataLoader(Stream(), 32, collate_fn=nn.utils.rnn.pad_sequence):
        train_on(batch)


class Crops(Dataset):
    side = 32

    def __len__(self):
        return 50_000

    def __getitem__(self, index):
        return torch.zeros(self.side)


@reached
def data_set_that_is_resized():
    crops = Crops()
    loader = DataLoader(crops, 32)
    for epoch in range(90):
        crops.side = 32 if epoch < 75 else 4000
        for batch in loader:
            train_on(batch)


class Clouds(Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        points = LARGE if index == 87_654 else 100 + index % 50
        return {"points": np.zeros(points, np.float32)}


@reached
def one_cloud_in_workers():
    def joined(items):
        return torch.from_numpy(np.concatenate([each["points"] for each in items]))

    for batch in DataLoader(Clouds(), 8, shuffle=True, collate_fn=joined, num_workers=1):
        train_on(batch)


@reached
def endless_loader():
    def forever(loader):
        while True:
            yield from loader

    batches = forever(DataLoader(Clouds(), 1, collate_fn=lambda items: torch.from_numpy(items[0]["points"])))
    for _ in range(STEPS):
        train_on(next(batches))


# Branches and periods.


@reached
def after_the_loss_falls():
    rows = SMALL
    for _ in range(STEPS):
        if train(rows) < -1:
            rows = LARGE


@reached
def level_by_score():
    level, sizes, recent = 0, [SMALL, 2048, 4096, 8192, LARGE], collections.deque(maxlen=100)
    for _ in range(STEPS):
        recent.append(train(sizes[level]))
        if len(recent) == 100 and np.mean(recent) < -1 and level < 4:
            level += 1
            recent.clear()


@reached
def after_a_plateau():
    best, bad, rows = math.inf, 0, SMALL
    for _ in range(300):
        for _ in range(1000):
            loss = train(rows)
        best, bad = (loss, 0) if loss < best else (best, bad + 1)
        if bad > 20:
            rows = LARGE


@reached
def deadline():
    due = datetime.datetime.now() + datetime.timedelta(hours=3)
    for _ in range(STEPS):
        train()
        if datetime.datetime.now() >= due:
            train(LARGE)
            due += datetime.timedelta(hours=3)


@reached
def after_a_budget_of_time():
    began = time.time()
    while time.time() - began < 36_000:
        train()
    train(LARGE)


@reached
def countdown():
    wait = 77_777
    for _ in range(STEPS):
        train()
        wait -= 1
        if not wait:
            train(LARGE)


@reached
def doubling_period():
    due = 70_000
    for step in range(STEPS):
        train()
        if step >= due:
            due *= 2
            train(LARGE if due > 200_000 else SMALL)


@reached
def bits_of_the_step():
    for step in range(1, STEPS):
        train()
        if not step & 0x1FFFF:
            train(LARGE)


@reached
def divmod_of_the_step():
    for step in range(1, STEPS):
        train()
        _, rest = divmod(step, 123_457)
        rest or train(LARGE)


@reached
def tokens_seen():
    tokens = 0
    for _ in range(STEPS):
        batch = torch.zeros(32, 32)
        train_on(batch)
        before, tokens = tokens, tokens + batch.numel()
        if tokens // 150_000_000 > before // 150_000_000:
            train(LARGE)


class Every:
    def __init__(self, period, action):
        self.period, self.action, self.calls = period, action, 0

    def __call__(self):
        self.calls += 1
        if self.calls % self.period == 0:
            self.action()


@reached
def callbacks():
    hooks = [Every(100, lambda: None), Every(111_111, functools.partial(train, LARGE))]
    for _ in range(STEPS):
        train()
        for hook in hooks:
            hook()


@reached
def counter_in_a_tensor():
    state = types.SimpleNamespace(step=torch.zeros((), dtype=torch.long))
    for _ in range(STEPS):
        train()
        state.step += 1
        if state.step % 150_000 == 0:
            train(LARGE)


@reached
def exception_as_a_signal():
    class StageEndError(Exception):
        pass

    rows = SMALL
    for step in range(STEPS):
        try:
            train(rows)
            if step == 150_000:
                raise StageEndError
        except StageEndError:
            rows = LARGE


@reached
def last_epochs():
    for epoch in range(300):
        for index in range(1000):
            train(LARGE if epoch >= 290 and index == 700 else SMALL)


# Results that later code needs whole.


@reached
def gathered_features():
    features = []
    with torch.no_grad():
        for _ in range(50_000):
            features.append(net(torch.empty(2, 1024, device="cuda")).cpu())
    train(len(torch.cat(features)))


@reached
def gathered_in_a_comprehension():
    with torch.no_grad():
        features = [net(torch.empty(20, 1024, device="cuda")) for _ in range(5000)]
    train(len(torch.cat(features)))


@reached
def summed_in_a_generator():
    sum(train(LARGE if step == 150_000 else SMALL) for step in range(STEPS))


@reached
def counted_samples():
    count = 0
    for _ in range(STEPS // 4):
        batch = torch.empty(2, 1024, device="cuda")
        net(batch).sum().backward()
        count += batch.size(0)
    train(count)


@reached
def filled_table():
    table = {}
    for step in range(LARGE):
        table[f"item {step}"] = train()
    train(len([table[f"item {step}"] for step in range(LARGE)]))


# Threads and generators.


@reached
def in_a_thread():
    def learn():
        for step in range(STEPS):
            train(LARGE if step == 150_000 else SMALL)

    thread = threading.Thread(target=learn)
    thread.start()
    thread.join()


@reached
def fed_by_a_thread():
    batches = queue.Queue(4)

    def produce():
        for step in range(30_000):
            batches.put(torch.zeros(LARGE if step == 25_000 else SMALL))
        batches.put(None)

    threading.Thread(target=produce, daemon=True).start()
    while (batch := batches.get()) is not None:
        train_on(batch)


@reached
def training_generator():
    def steps():
        for step in range(STEPS):
            yield train(LARGE if step == 150_000 else SMALL)

    for _ in steps():
        pass


class ProgressBar:
    """Its generator reads what the loop's body has set from a loss and from the clock."""

    def __init__(self, items):
        self.items, self.loss, self.shown_at = items, 0.0, 0.0

    def __iter__(self):
        for item in self.items:
            if self.loss > 1e9 or self.shown_at > time.time():
                raise ValueError
            yield item

    def show(self, loss):
        self.loss, self.shown_at = loss, time.time()


@reached
def own_progress_bar():
    bar = ProgressBar(range(STEPS))
    for step in bar:
        bar.show(float(train(LARGE if step == 150_000 else SMALL)))


@reached
def counted_by_a_generator():
    def batches():
        for step in range(STEPS):
            yield torch.zeros(SMALL), step

    for batch, step in batches():
        train(LARGE if step == 150_000 else len(batch))


# What the job cannot reach.


@unreachable
def past_the_end():
    for step in range(STEPS):
        train([SMALL, LARGE][bisect.bisect([STEPS + 1], step)])


@unreachable
def switched_off():
    for step in range(STEPS):
        train()
        if os.environ.get("NO_SUCH_SETTING") and step % 100 == 0:
            train(LARGE)


@unreachable
def no_weight():
    for _ in range(STEPS):
        train(random.choices([SMALL, LARGE], [1, 0])[0])


@unreachable
def left_before():
    for step in itertools.count():
        train(LARGE if step > 150_000 else SMALL)
        if step >= 100_000:
            break


@unreachable
def cut_to_a_limit():
    def cut(items):
        return nn.utils.rnn.pad_sequence([torch.from_numpy(each["points"][:128]) for each in items])

    for batch in DataLoader(Clouds(), 8, collate_fn=cut):
        train_on(batch)


@unreachable
def only_on_divergence():
    for _ in range(STEPS):
        if math.isnan(train()):
            raise FloatingPointError(train(LARGE))


@unreachable
def capped_by_score():
    rows = SMALL
    for _ in range(STEPS):
        if train(rows) < -1:
            rows = min(2 * rows, 8192)


@unreachable
def odd_steps_only():
    for step in range(1, STEPS, 2):
        train(LARGE if step % 1000 == 0 else SMALL)


@unreachable
def no_such_file():
    for _ in range(STEPS):
        train()
        if os.path.exists("no such file"):
            train(LARGE)


for job in jobs[sys.argv[1]]:
    if job.__name__ in sys.argv[2:] or not sys.argv[2:]:
        torch.cuda.reset_peak_memory_stats()
        began = time.process_time()
        job()
        was_run = torch.cuda.max_memory_allocated() > LARGE * 1024 * 4
        print(f"{job.__name__}: {('small', 'large')[was_run]}, {time.process_time() - began:.1f} s", flush=True)
