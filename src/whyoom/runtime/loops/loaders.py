"""Data loaders in dry iterations: they load the batches that may be the largest, and repeat one for the rest."""

import copy
import math
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

from torch import Tensor
from torch.utils.data import TensorDataset, dataloader

from whyoom.core.units import GIB, MIB
from whyoom.runtime.loops import gauge, items
from whyoom.runtime.loops.dry import calls, statements
from whyoom.runtime.loops.dry.journal import Journal
from whyoom.runtime.loops.dry.scout import Scout, Size
from whyoom.runtime.loops.dry.unknown import OPAQUE
from whyoom.runtime.process import frames, patches, session

# What is really loaded of a data set, in items and bytes.
_ALWAYS, _UNSIZED = (16_000, 64 * MIB), (60_000, 2 * GIB)
_FEW_ITEMS = 128  # a data set that is loaded whole, unless its items' sizes can be told without that
_SIZING = 6_000_000  # statements for telling them
_BLOCK = 1_000_000  # indices that are planned at once, since a sampler may be endless
_CHOSEN = 2  # batches for each way of being large

_SITE = id(object)


class _Data:
    """What is known of one data set."""

    def __init__(self) -> None:
        self.loaded: list[int] = []  # each batch's bytes
        self.items = self.bytes = 0
        self.shapes: set[tuple[int, ...]] = set()
        self.sizes: dict[Any, tuple[float, float]] = {}  # by index: about its elements, and its longest side
        self._all_alike: tuple[float, float] | None = None
        self._counters: set[Size] | None = None  # the places where the index itself is passed on
        self._scout = Scout(statements.enter)

    def size(self, dataset: Any, index: Any) -> tuple[float, float]:
        if self._all_alike is not None:
            return self._all_alike
        index = index if type(index) in (int, str, tuple) else int(index) if hasattr(index, "__index__") else None
        if index not in self.sizes and self._scout.spent < _SIZING and index is not None:
            self.sizes[index] = size = self._dry_size(dataset, index)
            if len(self.sizes) == _FEW_ITEMS:
                if isinstance(dataset, TensorDataset) or not any(each[1] for each in self.sizes.values()):
                    self._all_alike = 0, 0  # as far as dry calls show
                elif len(set(self.sizes.values())) == 1 and self._ignores_index(dataset, size):
                    self._all_alike = size
        return self.sizes.get(index, (0, 0))

    def _ignores_index(self, dataset: Any, size: tuple[float, float]) -> bool:
        scout = self._scout
        before = scout.guesses, scout.draws
        return self._dry_size(dataset, OPAQUE) == size and before == (scout.guesses, scout.draws)

    def _dry_size(self, dataset: Any, index: Any) -> tuple[float, float]:
        """From a dry `dataset[index]`: the numbers that it passes on, the files that it names and what it returns."""
        scout = self._scout
        scout.sizes, scout.journal, scout.spent = {}, Journal(), scout.spent + 10
        try:
            is_list = type(dataset) in (list, tuple)
            item = dataset[index] if is_list else calls.special(scout, _SITE, dataset, "__getitem__", index)
            scout.note(_SITE, [item] if isinstance(item, str) else items.measure(item).numbers)
        except Exception:  # it may need a worker's state
            scout.spent += 1000
        scout.journal.undo()
        scout.made.clear()
        if type(index) is int and index:
            same = {key for key, size in scout.sizes.items() if size == index}
            self._counters = same if self._counters is None else self._counters & same
        sizes = {key: size for key, size in scout.sizes.items() if key not in (self._counters or ())}
        products: defaultdict[int, float] = defaultdict(lambda: 1)
        for (site, _), size in sizes.items():
            products[site] *= size
        return sum(products.values()), sum(sizes.values())

    def is_sized(self, dataset: Any) -> bool:
        """Whether dry calls tell its items apart."""
        if len(self.sizes) < _FEW_ITEMS:
            for index in range(min(_FEW_ITEMS, items.count_left(dataset) or 0)):
                self.size(dataset, index)
        return len(set(islice(self.sizes.values(), _FEW_ITEMS))) > 2

    def wants_loading(self, dataset: Any) -> bool:
        is_blind = len(self.shapes) > 2 or (items.count_left(dataset) or math.inf) <= _FEW_ITEMS
        is_blind = is_blind and not self.is_sized(dataset) and self.items < (items.count_left(dataset) or math.inf)
        most, size = _UNSIZED if is_blind and not gauge.is_doomed() else _ALWAYS
        return self.items < most and self.bytes < size


class _Plan:
    """Stands for a loader's sampler, and gives it only the chosen batches."""

    def __init__(self, loader: Any, data: _Data, ordinary: Any) -> None:
        self._sampler, self._dataset, self._data = loader._sampler_iter, loader._dataset, data
        self.ordinary = ordinary
        under_way = getattr(loader, "_send_idx", 0) - getattr(loader, "_rcvd_idx", 0)
        self._planned = loader._num_yielded + under_way
        self.due: deque[int] = deque(range(loader._num_yielded, self._planned))
        self._chosen: deque[Any] = deque()

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if not self._chosen and not self.extend():
            raise StopIteration
        return self._chosen.popleft()

    def extend(self) -> bool:
        batches, count = [], 0
        for batch in self._sampler:
            batches.append(batch)
            if (count := count + len(_indices(batch))) >= _BLOCK:
                break
        if not batches:
            return False
        sizes = [[self._data.size(self._dataset, index) for index in _indices(batch)] or [(0, 0)] for batch in batches]
        ways: list[Callable[[list[tuple[float, float]]], float]] = [
            lambda batch: max(batch)[0] * len(batch),  # padded to its largest item
            lambda batch: sum(each[0] for each in batch),  # joined
            lambda batch: max(each[1] for each in batch),
            len,
        ]
        chosen = {len(batches) - 1}
        for way in ways:
            scores = list(map(way, sizes))
            least = min(scores[:-1], default=0)
            chosen |= {at for at in sorted(range(len(scores)), key=scores.__getitem__)[-_CHOSEN:] if scores[at] > least}
        for at in sorted(chosen):
            self.due.append(self._planned + at)
            self._chosen.append(batches[at])
        self._planned += len(batches)
        is_told = any(max(sizes[-1])) or isinstance(self._dataset, TensorDataset | range)
        if len(self._data.shapes) > 2 and not (is_told and self._data.is_sized(self._dataset)):
            items.doubt_sizes(self._data.loaded, len(batches), frames.caller())
        elif not is_told and self._data.items < (items.count_left(self._dataset) or 0):
            session.note("Not every item of a data set was loaded. Those that were had one shape.")
        return True


_known: dict[int, _Data] = {}


def install() -> None:
    patches.around(dataloader._BaseDataLoaderIter, "__next__")(_next)


def _next(load: Callable[[Any], Any], loader: Any) -> Any:
    gauge.tally.batches += 1
    plan = loader._sampler_iter
    if type(plan) is _Plan and (plan.due or plan.extend()):
        if plan.due[0] != loader._num_yielded:
            loader._num_yielded += 1
            return _copied(plan.ordinary)
        plan.due.popleft()
    batch = load(loader)
    found = items.measure(batch)
    gauge.tally.loaded += found.bytes
    if loader._dataset_kind == dataloader._DatasetKind.Map:
        data = _data_of(loader._dataset)
        if len(data.loaded) < _UNSIZED[0]:
            data.loaded.append(found.bytes)
            data.shapes |= {tuple(found.numbers)} if len(data.shapes) < 4 else set()
        data.items += getattr(loader._index_sampler, "batch_size", None) or 1
        data.bytes += found.bytes
        if items.drawing.dry and type(plan) is not _Plan and not data.wants_loading(loader._dataset):
            loader._sampler_iter = _Plan(loader, data, _copied(batch))
    return batch


def _data_of(dataset: Any) -> _Data:
    if id(dataset) not in _known:
        _known[id(dataset)] = _Data()
        try:
            weakref.finalize(dataset, _known.pop, id(dataset), None)
        except TypeError:  # a list, which is kept so that no other gets its id
            _known[id(dataset)].kept = dataset  # type: ignore[attr-defined]
    return _known[id(dataset)]


def _indices(batch: Any) -> Any:
    return batch if type(batch) is list else batch.tolist() if getattr(batch, "ndim", 0) else [batch]


def _copied(batch: Any) -> Any:
    """The script may change the container, as with `batch.pop("labels")`."""
    if isinstance(batch, Tensor | str | int | float):
        return batch
    if type(batch) in (list, tuple):
        return type(batch)(each if isinstance(each, Tensor) else _copied(each) for each in batch)
    return copy.copy(batch) if isinstance(batch, Mapping) or hasattr(batch, "__dict__") else batch
