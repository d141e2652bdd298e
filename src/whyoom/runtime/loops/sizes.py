"""How large an item of the job's data is, and which of many stand out."""

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from typing import Any

from torch import Tensor, nn, strided

from whyoom.runtime import values
from whyoom.runtime.observe import holders
from whyoom.runtime.process.frames import module_of

PLAIN = frozenset((int, float, bool, str, bytes, type(None)))
_NUMBERS, _CONTAINERS = frozenset((int, float, bool)), frozenset((list, tuple, dict))
_FEW = 12  # values that are each worth a visit
_FEATURES = 24


def is_array(thing: Any) -> bool:
    return type(thing).__name__ in ("ndarray", "memmap")


def is_dense(thing: Any) -> bool:
    return is_array(thing) or (isinstance(thing, Tensor) and thing.layout is strided and not thing.is_nested)


def counter(tensor: Tensor) -> int | None:
    """The one whole number that a small tensor holds, if that is no guess."""
    if type(tensor) is not Tensor or not is_dense(tensor) or not 0 < tensor.numel() <= 64 or tensor.is_meta:
        return None
    if tensor.element_size() < 4 or tensor.requires_grad or (tensor.is_floating_point() and tensor.dim()):
        return None
    if values.state_of(tensor) != values.REAL:
        return None
    found = set(values.on_host(tensor).reshape(-1).tolist())
    return int(value) if len(found) == 1 and (value := found.pop()).real % 1 == 0 else None


def arrays_in(item: Any, depth: int = 5) -> Iterator[Any]:
    """Its tensors and NumPy arrays."""
    if type(item) in PLAIN or isinstance(item, nn.Module | nn.Parameter | type):
        return
    if is_dense(item):
        yield item
    elif depth and not isinstance(item, Tensor):
        parts = _parts(item)
        for part in islice(parts, 2000) if len(parts) <= 8 or type(next(iter(parts))) not in PLAIN else ():
            yield from arrays_in(part, depth - 1)


def bytes_in(item: Any) -> int:
    return sum(each.nbytes for each in arrays_in(item))


def is_on_device(item: Any) -> bool:
    return any(getattr(each, "is_cuda", False) for each in arrays_in(item))


def is_one_choice(item: Any) -> bool:
    """As a draw gives: a number, a name or a few settings, and no data."""
    if is_dense(item):
        return getattr(item, "is_cpu", True) and item.nbytes <= 8
    if type(item) in (list, tuple, dict):
        return len(item) <= 8 and all(map(is_one_choice, _parts(item)))
    return type(item) in PLAIN or module_of(item) == "numpy"


def keys(item: Any) -> int:
    return len(item if isinstance(item, dict) else getattr(item, "__dict__", ()))


def features(item: Any, depth: int = 4, most: int = _FEATURES) -> list[float]:
    """Numbers, any of which may decide a size: values, lengths, dimensions, and the sizes of files that it names."""
    if (kind := type(item)) in _NUMBERS:
        return [item]
    if kind not in _CONTAINERS:  # a table has millions of those, and these questions are slow
        if isinstance(item, str | bytes | os.PathLike):
            return [_size(os.fspath(item))]
        if is_dense(item) or module_of(item) == "numpy":
            is_number = item.nbytes <= 8 and getattr(item, "is_cpu", True) and item.shape in ((), (1,))
            return features(item.item()) if is_number else [item.nbytes, *item.shape]
        if item is None or isinstance(item, nn.Module | Tensor | type):
            return []
        if depth and isinstance(getattr(kind, "size", None), property) and type(item.size) is tuple:
            return features(item.size)  # an image, not decoded
    if not depth:
        return []
    parts = item.values() if kind is dict else _parts(item)
    found: list[float] = [len(parts)]
    if len(parts) == 2 and all(type(each) is int and each > 0 for each in parts):
        width, height = parts
        return [width * height, width, height, width / height, height / width]
    if len(parts) <= 16 or not isinstance(item, Sequence):
        for part in islice(parts, 16):
            if len(found) >= most:
                break
            found += [part] if type(part) in _NUMBERS else features(part, depth - 1, most - len(found))
    elif type(item[0]) not in PLAIN:
        found.append(max((features(part, depth - 1, 1) or [0])[0] for part in islice(parts, 256)))
    return found


def standouts(items: Sequence[Any]) -> list[int]:
    """The positions of the largest in each way. Where there are few different ones, the first of each."""
    if not len(items):
        return []
    if type(items[0]) in PLAIN and all(type(each) in PLAIN for each in items):
        kinds = dict(zip(reversed(items), reversed(range(len(items))), strict=True))
        if len(kinds) <= _FEW:
            return sorted(kinds.values()) if len(kinds) > 1 else []
        if type(items[0]) in _NUMBERS:
            numbers = [each for each in kinds if type(each) in _NUMBERS]
            return sorted({kinds[max(numbers)], kinds[min(numbers)]})
    distinct = {id(each): at for at, each in enumerate(items)}
    rows = [features(items[at]) for at in distinct.values()]
    positions = list(distinct.values())
    if all(len(each) == 1 for each in rows):
        return sorted(positions[at] for at in standouts([each[0] for each in rows]))
    return sorted({positions[at] for at in champions(rows)})


def is_counter(item: Any) -> bool:
    return type(item) is int or (type(item) is tuple and all(type(each) is int for each in item))


def is_counting(items: Sequence[Any]) -> bool:
    """Whether three items are counters that go up steadily, as an epoch and a batch's index do."""
    rows = [each if type(each) is tuple else (each,) for each in items if is_counter(each)]
    return len(rows) == 3 and rows[0] < rows[1] and all(b - a == c - b for a, b, c in zip(*rows, strict=False))


def champions(rows: Sequence[Sequence[float]]) -> list[int]:
    """Of rows of features, the one with the largest in each column that varies."""
    columns = islice(zip_longest(*rows, fillvalue=0), _FEATURES)
    return [column.index(most) for column in columns if (most := max(column)) != min(column)]


def _parts(item: Any) -> Any:
    if isinstance(item, list | tuple | deque):
        return item
    if isinstance(item, dict) or (isinstance(item, Mapping) and type(item).__module__.startswith("collections")):
        return list(item.values())
    return list(holders.attributes(item).values())


def _size(text: Any) -> int:
    """That of the file that it names, or else its own."""
    try:
        return os.stat(text).st_size if len(text) < 4096 and "." in os.fsdecode(text[-10:]) else len(text)
    except (OSError, ValueError):
        return len(text)
