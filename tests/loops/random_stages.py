"""Long loops with one large step or stage, put together at random. Plain Python says whether each gets there."""

# ruff: noqa: E501

import random
import textwrap

LARGE = 50_000
HEAD = "import bisect, collections, itertools, math, numpy as np\nfrom omegaconf import OmegaConf\n\ndef job(train):\n"
START = """step, rows, wait, seen, window = 0, 8, {at}, [], collections.deque(maxlen=20)
state, plan, named = {{'n': 0, 'stage': 0}}, {{{epoch}: {large}}}, {{'{epoch}': {large}}}
marks, counted, sizes, queue = np.array({marks}), collections.Counter([{at}]), itertools.cycle({table}), {table}
spare = collections.defaultdict(int, plan)
trainer = type("Trainer", (), dict(epoch=property(lambda _: epoch), sizes={table}, plan=plan))()
config = OmegaConf.create(dict(milestones=[{epoch}, 90], sizes={table}, plan=plan))"""
# Each defines `epoch` and `index`, for a body at this depth.
LOOPS = [
    (1, "for at in range({steps}):\n    epoch, index = at // {inner}, at % {inner}"),
    (1, "for at in range({steps}):\n    epoch, index = divmod(at, {inner})"),
    (1, "while step < {steps}:\n    epoch, index = step // {inner}, step % {inner}"),
    (1, "while True:\n    epoch, index = int(step / {inner}), step % {inner}\n    if step >= {steps}: break"),
    (2, "for epoch in range({epochs}):\n    for index in range({inner}):\n        pass"),
    (2, "for epoch in range({epochs}):\n    train(16)\n    for index, _ in enumerate([0] * {inner}):\n        pass"),
    (
        2,
        "for epoch in itertools.count():\n    if step >= {steps}: break\n    for index in range({inner}):\n        pass",
    ),
    (1, "for epoch, index in ((a, b) for a in range({epochs}) for b in range({inner})):\n    pass"),
    (
        1,
        "def both():\n    for a in range({epochs}):\n        for b in range({inner}): yield a, b\nfor epoch, index in both():\n    pass",
    ),
    (1, "left = {steps}\nwhile left:\n    left -= 1\n    epoch, index = divmod(step, {inner})"),
    (
        1,
        "epoch, batches = 0, iter(range({inner}))\nfor _ in range({steps}):\n    try: index = next(batches)\n"
        "    except StopIteration:\n        epoch, batches = epoch + 1, iter(range({inner}))\n        index = next(batches)",
    ),
    (1, "epoch = index = -1\nwhile step != {steps}:\n    index = (index + 1) % {inner}\n    if index == 0: epoch += 1"),
    (
        2,
        "epoch = -1\nwhile (epoch := epoch + 1) < {epochs}:\n    index = -1\n    while index + 1 < {inner}:\n        index += 1",
    ),
    (2, "for epoch in np.arange({epochs}):\n    for index in list(range({inner})):\n        pass"),
    (
        2,
        "for epoch in range(1000):\n    if step >= {steps}: break\n    for index in itertools.count():\n        if index == {inner}: break",
    ),
    (
        3,
        "for epoch in range({epochs}):\n    for half in range(2):\n        for index in range(half * ({inner} // 2), {inner} // (2 - half)):\n            pass",
    ),
    (1, "epoch = -1\nfor index in itertools.islice(itertools.cycle(range({inner})), {steps}):\n    epoch += not index"),
    (
        1,
        "epoch = -1\nfor _, index in zip(range({steps}), itertools.cycle(list(range({inner})))):\n    if index == 0: epoch += 1",
    ),
    (1, "for epoch, index in itertools.product(range({epochs}), range({inner})):\n    pass"),
    (
        1,
        "epoch = -1\nfor index in itertools.chain.from_iterable(itertools.repeat(range({inner}), {epochs})):\n    if not index: epoch += 1",
    ),
    (1, "epoch = -1\nfor index in list(range({inner})) * {epochs}:\n    if not index: epoch += 1"),
    (
        1,
        "class Ring:\n    epoch, items = 0, iter(range({inner}))\n    def __next__(self):\n        if (found := next(self.items, None)) is None:\n            self.epoch, self.items = self.epoch + 1, iter(range({inner}))\n            return next(self)\n        return found\nring = Ring()\nfor _ in range({steps}):\n    index, epoch = next(ring), ring.epoch",
    ),
    (
        1,
        "def endless():\n    while True: yield from range({inner})\nepoch, batches = -1, endless()\nwhile step < {steps}:\n    index = next(batches)\n    if not index: epoch += 1",
    ),
    (
        1,
        "epoch, rest = -1, []\nfor _ in range({steps}):\n    if not rest: epoch, rest = epoch + 1, list(range({inner}))[::-1]\n    index = rest.pop()",
    ),
    (
        1,
        "epoch, rest = -1, 0\nfor _ in range({steps}):\n    if not rest: epoch, rest = epoch + 1, {inner}\n    index, rest = {inner} - rest, rest - 1",
    ),
    (1, "for epoch, index in np.ndindex({epochs}, {inner}):\n    pass"),
    (1, "for epoch, index in [(a, b) for a in range({epochs}) for b in range({inner})]:\n    pass"),
]
ROWS = [
    "rows = {table}[min(epoch, {last})]",
    "rows = {table}[epoch % {length}]",
    "rows = {table}[min(step // {inner}, {last})]",
    "rows = {table}[step * {length} // {steps}]",
    "rows = {table}[int(step / {steps} * {length})]",
    "rows = {table}[bisect.bisect({marks}, step)]",
    "rows = {table}[sum(step >= each for each in {marks})]",
    "for place, mark in enumerate({marks}):\n    if step >= mark: rows = {table}[place]",
    "if state['stage'] < {last} and step >= {marks}[state['stage']]: state['stage'] += 1\nrows = {table}[state['stage']]",
    "if step in {marks}: state['stage'] += 1\nrows = {table}[state['stage']]",
    "if index == 0 and epoch: state['stage'] = min({last}, state['stage'] + 1)\nrows = {table}[state['stage']]",
    "rows = {{{epoch}: {large}}}.get(epoch, 8)",
    "rows = {large} if epoch == {epoch} else 8",
    "rows = {large} if epoch in ({epoch}, {epoch} + 40) else 8",
    "rows = {large} if epoch + 1 in [{epoch}, 90] else 8",
    "rows = 8 if epoch not in {{{epoch}, 90}} else {large}",
    "rows = {large} if epoch in plan else 8",
    "rows = plan[epoch] if epoch in plan.keys() else 8",
    "rows = plan.get(epoch + 1, 8)",
    "rows = named.get(str(epoch), 8)",
    "rows = {large} if f'{{epoch}}' in named else 8",
    "rows = {large} if step in counted else 8",
    "rows = {large} if counted[step] else 8",
    "rows = {large} if {marks}.count(step) else 8",
    "rows = {large} if any(step == each for each in {marks}) else 8",
    "rows = {table}[int((step >= marks).sum())]",
    "rows = {table}[np.sum(marks <= step)]",
    "rows = {large} if step in marks else 8",
    "rows = int(np.interp(step, marks, {table}[1:]))",
    "rows = {table}[len([each for each in {marks} if each <= step])]",
    "rows = {large} if step & 1023 == 1000 else 8",
    "rows = {large} if step == {steps} - {some} else 8",
    "rows = {large} if min(step, {at}) == {at} else 8",
    "rows = {large} if (epoch, index) >= ({epoch}, {index}) else 8",
    "rows = 8 + {large} * bool(step // {at})",
    "rows = 8 + {large} * int(step / {at})",
    "rows = 8 + round(step / {steps}) * {large}",
    "match epoch:\n    case {epoch}: rows = {large}\n    case _: rows = 8",
    "rows = {large} if trainer.epoch in plan else 8",
    "rows = {table}[min(trainer.epoch, {last})]",
    "rows = trainer.sizes[trainer.epoch % {length}]",
    "rows = trainer.plan.get(trainer.epoch, 8)",
    "rows = 8 + {large} * ({epoch} - 2 < trainer.epoch <= {epoch})",
    "rows = spare[epoch] or 8",
    "rows = 8 + step",
    "try: rows = plan[epoch]\nexcept KeyError: rows = 8",
    "rows = trainer.sizes[epoch % len(trainer.sizes)]",
    "rows = queue[min(epoch, len(queue) - 1)]",
    "rows = {large} if epoch in config.milestones else 8",
    "rows = config.sizes[min(int(epoch), {last})]",
    "rows = config['plan'].get(int(epoch), 8)",
    "rows = 8 + 100 * epoch",
    "for start, size in zip({marks}, {table}[1:]):\n    if start <= step: rows = size",
    "if index == 0: rows = next(sizes)",
    "if index == 0 and queue: rows = queue.pop(0)",
    "rows = {large} if epoch == {epoch} and index == {index} else 8",
    "rows = {large} if (epoch, index) == ({epoch}, {index}) else 8",
    "rows = {large} if epoch > {epoch} and index % {some} == 1 else 8",
    "rows = {large} if (epoch + 1) % ({epoch} + 1) == 0 and index == {inner} - 1 else 8",
    "rows = {large} if {at} <= step < {at} + {some} else 8",
    "rows = {large} if step in range({at}, {at} + {some}) else 8",
    "rows = {large} if abs(step - {at}) < {some} else 8",
    "rows = {large} if step % {at} == {at} - 1 else 8",
    "rows = {large} if step % {at} == {at} // 2 else 8",
    "rows = {large} if step and not step % {at} else 8",
    "rows = {large} if 0.3 < step / {at} < 0.31 else 8",
    "rows = {large} if epoch * {inner} + index == {at} else 8",
    "wait -= 1\nrows = 8 if wait else {large}",
    "state['n'] += 4\nrows = 8\nif state['n'] >= 4 * {at}: state['n'], rows = 0, {large}",
    "seen.append(step)\nrows = {large} if len(seen) == {at} else 8",
    "state['n'] += index == 0\nrows = {large} if state['n'] == {epoch} + 1 else 8",
    "state['n'] += step % {some} == 0\nrows = {large} if state['n'] == {at} // {some} else 8",
    "rows = 8 + int({large} * math.sin(math.pi * step / {steps}) ** 2)",
    "rows = 8 + {large} * (epoch + 1) // {epochs}",
    "rows = 8 + max(0, {large} - 50 * abs(step - {at}))",
    "rows = min({large}, 8 * 2 ** (step // {inner}))",
]
BESIDE = [
    "if step % {period} == 0: train(32)",
    "if step % {some} == 0: train(16)",
    "if index == {inner} - 1: train(64)",
    "if epoch % 3 == 2 and index == 0: train(64)",
    "if step < {period}: train(16)",
    "window.append(step)",
    "rate = 0.5 * (1 + math.cos(math.pi * step / {steps}))",
]


def script(seed, loop=None, rows=None):
    """Seeds in a row go through all of ROWS."""
    draw = random.Random(seed)
    epochs, inner, length = draw.randint(4, 40), draw.randint(50, 900), draw.randint(3, 10)
    steps, table = epochs * inner, [draw.choice([8, 8, 16]) for _ in range(length)]
    table[draw.randrange(1, length)] = LARGE
    numbers = {
        "epochs": epochs, "inner": inner, "steps": steps, "large": LARGE, "some": draw.randint(2, 40),
        "table": table, "length": length, "last": length - 1, "marks": sorted(draw.sample(range(30, steps), length - 1)),
        "at": draw.randrange(steps // 8, steps * 5 // 4), "period": draw.randrange(50, steps // 2),
        "epoch": draw.randrange(1, epochs + 3), "index": draw.randrange(inner),
    }  # fmt: skip
    depth, loop = loop or draw.choice(LOOPS)
    body = [rows or ROWS[seed % len(ROWS)], "train(rows)", *draw.sample(BESIDE, draw.randint(0, 3)), "step += 1"]
    parts = [START, loop, textwrap.indent("\n".join(body), "    " * depth)]
    return HEAD + textwrap.indent("\n".join(parts).format(**numbers), "    ") + "\n"


def most_rows(text):
    scope, rows = {}, set()
    exec(text, scope)
    scope["job"](rows.add)
    return max(rows)
