"""Fills a batch from a few of its items, once a data set has shown one shape and a loop's steps one peak.

Decoding and augmenting a batch of pictures can cost ten times its simulated step.
"""

import copy
import itertools
import weakref
from collections.abc import Callable
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, SequentialSampler, dataloader
from torch.utils.data._utils.collate import default_collate
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from whyoom.runtime.process import patches

_PLAIN = (RandomSampler, SequentialSampler, DistributedSampler)  # another may choose items that belong together

_allowed: weakref.WeakSet[Any] = weakref.WeakSet()  # of batch samplers, which outlast a pass


class _Thin(list[Any]):
    """The indices of a batch that need not all be loaded."""


def install() -> None:
    patches.around(dataloader._BaseDataLoaderIter, "_next_index")(_next_index)
    patches.around(_MapDatasetFetcher, "fetch")(_fetch)


def allow(loader: Any) -> None:
    batches = loader._index_sampler
    if type(batches) is BatchSampler and type(batches.sampler) in _PLAIN:
        _allowed.add(batches)


def _next_index(real: Callable[[Any], Any], loader: Any) -> Any:
    is_allowed = type(loader._index_sampler) is BatchSampler and loader._index_sampler in _allowed
    return _Thin(real(loader)) if is_allowed else real(loader)


def _fetch(real: Callable[[Any, Any], Any], fetcher: Any, indices: Any) -> Any:
    if type(indices) is not _Thin or getattr(fetcher.dataset, "__getitems__", None):
        return real(fetcher, list(indices) if type(indices) is _Thin else indices)
    items = [fetcher.dataset[index] for index in indices[: 2 + len(indices) // 64]]
    others = itertools.islice(itertools.cycle(items), len(indices) - len(items))
    may_change_items = fetcher.collate_fn is not default_collate
    return fetcher.collate_fn([*items, *(map(copy.deepcopy, others) if may_change_items else others)])
