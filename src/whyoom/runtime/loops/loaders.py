"""Data loaders. Before a leap over a loader's batches, those that may be the largest are loaded and run."""

import contextlib
import copy
import operator
import random
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial, reduce
from itertools import chain, islice, zip_longest
from typing import Any

from torch.utils.data import TensorDataset, dataloader

from whyoom.runtime.loops import columns, draws, gauge, prefetch, reaching, sizes, thinning, turning
from whyoom.runtime.loops.lanes import now
from whyoom.runtime.process import patches, session

# Loading is counted in units of about a microsecond, from an item's calls and bytes, so that a run repeats exactly.
_WHOLE, _SAMPLE = 1_500_000, 50_000  # where sizes differ, and where none has so far
_FEW_ITEMS, _FIRST = 128, 6  # a data set that is loaded whole at any cost; items that show what one costs
_DEAR_BATCH = 10_000
_FEW_NUMBERS = 2048  # bytes, on the card
_INDICES, _PASSES = 1_000_000, 20  # that are planned at once, since a sampler may be endless

Shape = tuple[int, ...]  # an item's bytes, then the dimensions of its arrays


class _Data:
    """What is known of one data set's items."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.shapes: dict[Any, Shape] = {}
        self.kept: dict[Any, Any] = {}  # the largest in each dimension, which augmentation may not make again
        self.records: list[float] = []  # the scores of the largest batches that were run
        self.stage, self.cost = -1, 0.0
        self.is_drawn = self.is_listed = False  # whether sizes are random; whether a table of its own shows them
        self._most: list[tuple[int, Any]] = []

    def study(self, dataset: Any) -> None:
        load = partial(self._load, dataset)
        with reaching.apart():  # so that the draws in a library's transforms are seen
            load(0)
        reaching.begin()
        first = [load(at * self.length // _FIRST) for at in range(_FIRST)]
        self.cost = 10 + reaching.harvest()[0] / _FIRST / 2 + sum(each[0] for each in first) / _FIRST / 200
        self.is_drawn = len({first[0], *(load(0) for _ in range(3))}) > 1
        draws.here.is_high = self.is_drawn
        try:
            largest = columns.largest(dataset, tables := set[int]())
            special = turning.special_indices(load, self.length, tables) if self.length > _FEW_ITEMS else []
            listed = [load(index) for index in (*special, *largest)]
            self.is_listed = max(listed, default=(0,)) > max(first)
            is_varied = self.is_drawn or len(set(self.shapes.values())) > 1
            count = int((_WHOLE if is_varied else _SAMPLE) / self.cost) + 8
            count = self.length if self.length <= _FEW_ITEMS and not self.is_drawn else min(count, self.length)
            for index in random.Random(0).sample(range(self.length), count):
                load(index)
        finally:
            draws.here.is_high = False

    def _load(self, dataset: Any, index: int) -> Shape:
        item = dataset[index]
        if arrays := list(islice(sizes.arrays_in(item), 8)):
            shape = (sum(each.nbytes for each in arrays), *(size for each in arrays for size in each.shape))
        else:
            lengths = [round(each) for each in sizes.features(item)[:16]] if type(item) not in (int, float) else []
            shape = (sum(lengths), *lengths)
        self.shapes[index] = max(shape, self.shapes.get(index, ()))
        if self.is_drawn and not sizes.is_on_device(item):
            self._most += [(0, None)] * (len(shape) - len(self._most))
            for at, size in enumerate(shape):
                if size > self._most[at][0]:
                    self._most[at], self.kept[index, at] = (size, index), item
                    self.kept = {key: each for key, each in self.kept.items() if self._most[key[1]][1] == key[0]}
        return shape


_known: dict[tuple[int, int], _Data] = {}  # by id and length. Holding a data set would keep its tensors alive.


class _Plan:
    """For one pass over a loader."""

    def __init__(self) -> None:
        self.due: deque[tuple[Callable[[], Any], str]] = deque()
        self.stage, self.depth = -1, 0  # the second, of the innermost loop that has seen to it
        self.running: tuple[str, int] | None = None  # the batch that was just given, and the peak before it
        self.worst: str | None = None


_plans: dict[int, _Plan] = {}


def install() -> None:
    patches.around(dataloader._BaseDataLoaderIter, "__next__")(_next)
    patches.around(dataloader._BaseDataLoaderIter, "_reset")(_reset)
    patches.around(dataloader._BaseDataLoaderIter, "__init__")(_reset)
    if not session.settings.full:
        prefetch.install()
        thinning.install()


def left(loader: Any) -> int | None:
    if loader._dataset_kind != dataloader._DatasetKind.Map:
        return None
    try:
        return max(0, len(loader) - loader._num_yielded)
    except TypeError:  # a sampler with no length
        return (1 << 50) - loader._num_yielded  # type: ignore[no-any-return]


def drop(loader: Any, count: int) -> None:
    """The last batch stays, since it may be smaller. Those that workers have begun are waited for."""
    planned = max(0, min(count, (left(loader) or 0) - _under_way(loader) - 1))
    if planned > _INDICES:  # drawing so many takes minutes, and the earlier ones serve as well
        loader._sampler_iter = islice(loader._sampler_iter, (left(loader) or 0) - _under_way(loader) - planned)
    else:
        with reaching.unwatched():
            deque(islice(loader._sampler_iter, planned), 0)
    for _ in range(count - planned):
        loader._next_data()
    loader._num_yielded += count
    thinning.items.clear()  # the job may have changed its data set since


def _under_way(loader: Any) -> int:
    return getattr(loader, "_send_idx", 0) - getattr(loader, "_rcvd_idx", 0)


def rehearse(loader: Any, taken: int, passes: int, where: str) -> bool:
    """True while batches that must be run are still due.

    So many are `taken` in each iteration, and the job will make about so many `passes` over the loader.
    """
    plan = _plans.setdefault(id(loader), _Plan())
    if plan.stage != now.stage and plan.depth <= len(now.loops):
        plan.stage, plan.depth = now.stage, len(now.loops)
        if (data := _data_of(loader._dataset)) and len(set(data.shapes.values())) > 1:
            with reaching.unwatched():
                plan.due = deque(_largest_batches(loader, data, taken, passes, where))
        elif data and len(data.shapes) < data.length:
            session.note("Not every item of a data set was loaded. Those that were had one shape.")
    return bool(plan.due)


def thin(loader: Any, heights: list[int], rise: float) -> None:
    """`heights` are those of the steps so far, which differ if a size follows from a batch's values.

    A step that keeps more than a few numbers may keep them by item, and so needs different ones.
    """
    data, rows = _data_of(loader._dataset), getattr(loader._index_sampler, "batch_size", None) or 0
    if not (data and data.shapes) or session.settings.spared:  # a job that is run again gets its own batches
        return
    is_even = len(set(data.shapes.values())) == 1 and len(heights) > 1 and len(set(heights)) == 1
    thinning.allow(loader, may_repeat=is_even and data.cost * rows > _DEAR_BATCH and rise <= _FEW_NUMBERS)


def _reset(real: Callable[..., None], loader: Any, *args: Any, **kwargs: Any) -> None:
    _plans.pop(id(loader), None)
    real(loader, *args, **kwargs)


def _next(load: Callable[[Any], Any], loader: Any) -> Any:
    gauge.tally.batches += 1
    if plan := _plans.get(id(loader)):
        if plan.running and gauge.read() and gauge.highest > plan.running[1]:
            plan.worst = plan.running[0]
        plan.running = None
        if plan.due and (left(loader) or 0) > 1:
            make, text = plan.due.popleft()
            drop(loader, 1)
            plan.running, draws.here.fed = (text, gauge.highest), draws.here.fed + 1
            with reaching.unwatched():
                return make()
        plan.due.clear()
        if plan.worst:
            session.note(plan.worst)
    batch = load(loader)
    gauge.tally.loaded += sizes.bytes_in(batch)
    return batch


def _data_of(dataset: Any) -> _Data | None:
    if isinstance(dataset, TensorDataset | range) or sizes.is_dense(dataset) or not hasattr(dataset, "__len__"):
        return None
    if (key := (id(dataset), len(dataset))) not in _known:
        data = _known[key] = _Data(len(dataset))
        with contextlib.suppress(TypeError):  # a list
            weakref.finalize(dataset, _known.pop, key, None)
        try:
            with reaching.unwatched():
                data.study(dataset)
        except Exception:  # it needs a worker's state, or keys other than numbers
            data.shapes.clear()
    return _known[key]


def _largest_batches(
    loader: Any, data: _Data, taken: int, passes: int, where: str
) -> list[tuple[Callable[[], Any], str]]:
    batches: list[Any] = []
    for batch in loader._sampler_iter:
        batches.append(batch)
        if len(batches) * (len(batch) if type(batch) is list else 1) >= min(_INDICES, _PASSES * data.length):
            break
    loader._sampler_iter = chain(batches, loader._sampler_iter)
    indices = [each if type(each) is list else [each] for each in batches]
    if not indices or not all(isinstance(each, int) or hasattr(each, "__index__") for each in indices[0]):
        return []
    if not data.is_drawn and taken > 1 and indices[: 8 * taken] == 8 * indices[:taken]:
        return []  # each iteration goes through all of them, as with an endless loader for validation
    usual = sorted(data.shapes.values())[len(data.shapes) // 2]
    shapes = [[data.shapes.get(operator.index(index), usual) for index in batch] for batch in indices]
    joined = [sum(each[0] for each in batch) for batch in shapes]
    tops = [[max(column) for column in zip_longest(*batch, fillvalue=0)] for batch in shapes]
    padded = [
        len(batch) * reduce(operator.mul, filter(None, top[1:]), 1) for batch, top in zip(shapes, tops, strict=True)
    ]
    scores = [joined, padded, [max(top[1:], default=0) for top in tops]]
    if data.stage != now.stage:
        data.stage, data.records = now.stage, [0, 0, 0]
    chosen = {each.index(max(each)) for each, record in zip(scores, data.records, strict=True) if max(each) > record}
    data.records = [max(record, *each) for each, record in zip(scores, data.records, strict=True)]
    is_whole = len(data.shapes) == data.length
    if not is_whole and not data.is_listed:
        gauge.doubt_sizes([each[0] for each in data.shapes.values()], data.length, where)
    elif passes > 1 and sorted(indices[0]) != indices[0] and _is_joined(loader, batches[0], joined[0]):
        gauge.doubt_sizes(joined, len(joined) * passes, where)  # other passes put other items together
    found = [(_fetching(loader, batches[at]), _described(loader._dataset, data, indices[at])) for at in sorted(chosen)]
    if data.kept and chosen and loader._auto_collation:
        items = list({id(each): each for each in data.kept.values()}.values())[: len(indices[0])]
        items += [items[0]] * (len(indices[0]) - len(items))
        text = f"The largest batch pads together the largest in each dimension of {len(data.shapes):,} augmented items."
        found.append((lambda: loader._collate_fn([copy.deepcopy(each) for each in items]), text))
    return found


def _is_joined(loader: Any, batch: Any, size: int) -> bool:
    """As graphs and point clouds are, with no padding."""
    return 0.9 * size <= sizes.bytes_in(_fetching(loader, batch)()) <= 1.1 * size


def _fetching(loader: Any, batch: Any) -> Callable[[], Any]:
    fetcher = dataloader._DatasetKind.create_fetcher(  # type: ignore[no-untyped-call]
        loader._dataset_kind, loader._dataset, loader._auto_collation, loader._collate_fn, loader._drop_last
    )
    return lambda: fetcher.fetch(batch)


def _described(dataset: Any, data: _Data, indices: list[Any]) -> str:
    index = max(map(operator.index, indices), key=lambda each: data.shapes.get(each, ()))
    shape, name = data.shapes.get(index, (0,)), columns.name_of(dataset, index)
    alike = sum(each[0] >= 0.9 * shape[0] for each in data.shapes.values())
    among = data.length if len(data.shapes) == data.length or data.is_listed else len(data.shapes)
    return (
        f"The largest input is the batch with item {index:,}{f' ({name})' if name else ''}, of size "
        f"{' x '.join(map(str, shape[1:5]))}. About as large: {alike:,} in {among:,} items."
    )
