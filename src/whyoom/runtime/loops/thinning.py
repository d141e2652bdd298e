"""Makes a loader cheap once a loop over it has leapt. Loading pictures can cost ten times their simulated step.

A later pass starts no workers. Where items and steps are alike, and keep nothing, batches repeat a few items.
"""

import contextlib
import copy
import itertools
import weakref
from collections.abc import Callable
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, dataloader
from torch.utils.data._utils.collate import default_collate
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from whyoom.runtime.loops import reaching, sizes
from whyoom.runtime.loops.lanes import now
from whyoom.runtime.process import patches

# By batch sampler, which outlasts a pass: the loop that may have thin batches until there is news, or None for never.
_allowed: weakref.WeakKeyDictionary[Any, tuple[str, int] | None] = weakref.WeakKeyDictionary()
items: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()  # that each fetcher repeats
_workers: weakref.WeakSet[Any] = weakref.WeakSet()  # fetchers that stand in for them


class _Thin(list[Any]):
    """The indices of a batch that need not be loaded."""


def install() -> None:
    patches.around(DataLoader, "_get_iterator")(_get_iterator)
    patches.around(dataloader._BaseDataLoaderIter, "_next_index")(_next_index)
    patches.around(_MapDatasetFetcher, "fetch")(_fetch)


def allow(loader: Any, *, may_repeat: bool) -> None:
    """For the innermost loop."""
    batches = loader._index_sampler
    if type(batches) is BatchSampler and _allowed.get(batches, True):
        may_repeat &= type(batches.sampler).__module__.startswith("torch.")  # another may put items together
        _allowed[batches] = (now.loops[-1].key, now.news) if may_repeat else None


def _get_iterator(real: Callable[[Any], Any], loader: Any) -> Any:
    has_leapt = type(loader.batch_sampler) is BatchSampler and loader.batch_sampler in _allowed
    if not (has_leapt and loader.num_workers) or loader.persistent_workers:
        return real(loader)
    loader = copy.copy(loader)
    loader.num_workers = loader.timeout = 0
    batches = real(loader)
    _workers.add(batches._dataset_fetcher)
    return batches


def _next_index(real: Callable[[Any], Any], loader: Any) -> Any:
    found = type(loader._index_sampler) is BatchSampler and _allowed.get(loader._index_sampler)
    is_thin = found and found[1] == now.news and any(each.key == found[0] for each in now.loops)
    return _Thin(real(loader)) if is_thin else real(loader)


def _fetch(real: Callable[[Any, Any], Any], fetcher: Any, indices: Any) -> Any:
    with reaching.unwatched() if fetcher in _workers else contextlib.nullcontext():
        return _fetched(real, fetcher, indices)


def _fetched(real: Callable[[Any, Any], Any], fetcher: Any, indices: Any) -> Any:
    if type(indices) is not _Thin or getattr(fetcher.dataset, "__getitems__", None):
        return real(fetcher, list(indices) if type(indices) is _Thin else indices)
    few = items.get(fetcher) or [fetcher.dataset[index] for index in indices[: 2 + len(indices) // 64]]
    if not sizes.is_on_device(few):
        items[fetcher] = few
    batch = itertools.islice(itertools.cycle(few), len(indices))
    may_change_items = fetcher.collate_fn is not default_collate
    return fetcher.collate_fn(list(map(copy.deepcopy, batch) if may_change_items else batch))
