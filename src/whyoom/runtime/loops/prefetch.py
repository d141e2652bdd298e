"""Keeps a loader's workers from making dozens of batches that a leap would drop, and counts the RAM of those."""

import contextlib
import sys
import weakref
from collections.abc import Callable
from typing import Any

from torch.utils.data import dataloader

from whyoom.runtime.host import ledger, origins
from whyoom.runtime.loops import sizes
from whyoom.runtime.process import patches

_RUN_PER_AHEAD = 16  # a pass that is not leapt comes to use all its workers, and at most this share is wasted

_counted: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # the bytes of a loader's largest batch


def install() -> None:
    kind = dataloader._MultiProcessingDataLoaderIter
    send = kind._try_put_index

    @patches.around(kind, "_try_put_index")
    def send_ahead(real: Callable[[Any], None], loader: Any) -> None:
        ahead = min(loader._rcvd_idx // _RUN_PER_AHEAD, _most_ahead(loader))
        for _ in range(ahead - (loader._send_idx - loader._rcvd_idx) if _is_indexed(loader) else 1):
            real(loader)

    @patches.around(kind, "_next_data")
    def receive(real: Callable[[Any], Any], loader: Any) -> Any:
        if not _is_indexed(loader):
            return real(loader)
        if loader._send_idx == loader._rcvd_idx and not loader._shutdown:
            send(loader)
        batch = real(loader)
        _count_waiting(loader, batch)
        return batch


def _is_indexed(loader: Any) -> bool:
    """Otherwise the batches depend on which workers are at work."""
    return bool(loader._dataset_kind == dataloader._DatasetKind.Map and getattr(loader, "_in_order", True))


def _most_ahead(loader: Any) -> int:
    return int(loader._prefetch_factor * loader._num_workers)


def _count_waiting(loader: Any, batch: Any) -> None:
    """In the real run each worker has its finished batches, and the items of the next."""
    size = sizes.bytes_in(batch)
    if size < max(ledger.SIZEABLE, 1.1 * _counted.get(loader, 0)):
        return
    _counted[loader], count = size, _most_ahead(loader) + loader._num_workers
    with contextlib.suppress(TypeError, NotImplementedError):  # a sampler with no length
        count = min(count, len(loader))
    reference, first = weakref.ref(loader), next(sizes.arrays_in(batch))

    def is_waiting() -> bool:
        return (alive := reference()) is not None and not alive._shutdown and _counted[alive] == size

    origin = origins.origin(sys._getframe())._replace(name="the batches that a loader's workers hold ready")
    ledger.add_absent(origin, count * size, (count, *first.shape), str(first.dtype).removeprefix("torch."), is_waiting)
