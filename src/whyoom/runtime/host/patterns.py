"""Fills a large host tensor with one short run of values, mapped over and over.

Host code reads real values, exact for constants and of the right distribution for random fills, and only the pages
that it writes to take RAM. So a copy of such a tensor is the same pattern plus those pages.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from whyoom.runtime.host import pages
from whyoom.runtime.process.torch_compat.storages import swap_data
from whyoom.runtime.values import is_dense

_MOST_STRETCHES = 256


class Pattern(NamedTuple):
    method: str  # the tensor method that makes the values
    arguments: tuple[Any, ...] = ()
    dtypes: tuple[torch.dtype, ...] = ()  # made in the first, then cast to each of the others
    period: int = 0  # in elements
    start: int = 0
    seed: int = 0


ZEROS = Pattern("zero_")


def reserved_like(meta: Tensor) -> Tensor | None:
    """A host tensor that this machine could not allocate. None if it is beyond even the address space."""
    try:
        storage = _reserve(meta.untyped_storage().nbytes())
    except OSError:
        return None
    _remember(storage, ZEROS, reserved=True)
    return torch.tensor((), dtype=meta.dtype, device="cpu").set_(storage, 0, meta.shape, meta.stride())


def is_whole(tensor: Tensor) -> bool:
    """Whether the tensor is each byte of its storage, once."""
    return is_dense(tensor) and tensor.nbytes == tensor.untyped_storage().nbytes()


def of(storage: Any) -> Pattern | None:
    """What the unwritten pages hold. Sharing or resizing a storage moves it, and so ends its pattern."""
    address, pattern, _ = getattr(storage, "whyoom_pattern", (None, None, False))
    return pattern if pattern and address == storage.data_ptr() and not storage.is_shared() else None


def lay(tensor: Tensor, pattern: Pattern) -> bool:
    """False if the memory is not all this tensor's alone, as with a view, a file or a NumPy array."""
    storage = tensor.untyped_storage()
    if not hasattr(storage, "resizable"):  # a torch too old to tell
        return False
    is_reserved = _is_reserved(storage)
    if not is_whole(tensor) or not (is_reserved or (storage.resizable() and not storage.is_shared())):
        return False
    size = storage.nbytes()
    try:
        if pattern == ZEROS:
            pages.clear(storage.data_ptr(), size)
        else:
            tile = _tile(pattern._replace(start=0))
            if not is_reserved:  # an allocator may expect zeros in the pages that it gets back, so it keeps its own
                swap_data(storage, _reserve(size))
                is_reserved = True
            tile.lay(storage.data_ptr(), size, pattern.start * pattern.dtypes[-1].itemsize)
    except OSError:  # out of mappings or descriptors
        return False
    _remember(storage, pattern, reserved=is_reserved)
    return True


def parts_to_copy(target: Tensor, source: Tensor, pattern: Pattern) -> list[tuple[Tensor, Tensor]] | None:
    """Give `target` the pattern of `source`, and return the parts where they still differ. None if it cannot be."""
    if source.shape != target.shape or source.stride() != target.stride() or not is_whole(source):
        return None
    if source.dtype is not target.dtype and pattern != ZEROS:
        if source.dtype is not pattern.dtypes[-1]:
            return None
        pattern = pattern._replace(dtypes=(*pattern.dtypes, target.dtype))
    stretches = pages.written(source.data_ptr(), source.nbytes)
    if len(stretches) > _MOST_STRETCHES:
        stretches = [(stretches[0][0], stretches[-1][1])]
    mostly_written = 2 * sum(end - start for start, end in stretches) > source.nbytes
    if mostly_written or target.data_ptr() == source.data_ptr() or not lay(target, pattern):
        return None
    width = source.element_size()
    spans = [(start // width, -(-end // width) - start // width) for start, end in stretches]
    return [(target.as_strided((count,), (1,), at), source.as_strided((count,), (1,), at)) for at, count in spans]


def resizing(resize: Callable[[Any, int], Any]) -> Callable[[Any, int], Any]:
    """A mapping cannot change its size, so the storage first goes back to the allocator."""

    def resize_(storage: Any, size: int) -> Any:
        if _is_reserved(storage):
            kept, fresh = min(size, storage.nbytes()), torch.UntypedStorage(size)  # type: ignore[no-untyped-call]
            ctypes.memmove(fresh.data_ptr(), storage.data_ptr(), kept)
            storage.whyoom_pattern = (None, None, False)
            swap_data(storage, fresh)
        return resize(storage, size)

    return resize_


def _is_reserved(storage: Any) -> bool:
    return of(storage) is not None and bool(storage.whyoom_pattern[2])


def _reserve(size: int) -> Any:
    return torch.frombuffer(pages.Reservation(size), dtype=torch.uint8).untyped_storage()


def _remember(storage: Any, pattern: Pattern, *, reserved: bool) -> None:
    storage.whyoom_pattern = (storage.data_ptr(), pattern, reserved)


@functools.lru_cache(maxsize=16)
def _tile(pattern: Pattern) -> pages.Tile:
    return pages.Tile(_pieces(pattern))


def _pieces(pattern: Pattern) -> Iterator[bytes]:
    """Small ones, since a fill of the whole could itself be large enough to come back here."""
    generator = torch.Generator().manual_seed(pattern.seed)
    options = {} if pattern.method == "fill_" else {"generator": generator}
    for _ in range(pattern.period // pages.PAGE):
        piece = torch.empty(pages.PAGE, dtype=pattern.dtypes[0], device="cpu")
        getattr(piece, pattern.method)(*pattern.arguments, **options)
        for dtype in pattern.dtypes[1:]:
            piece = piece.to(dtype)
        yield ctypes.string_at(piece.data_ptr(), piece.nbytes)
