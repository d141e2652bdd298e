"""Finds a data set's largest items without loading them, from the tables that it keeps: lengths, shapes, file names."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from whyoom.runtime.loops import sizes
from whyoom.runtime.observe import holders
from whyoom.runtime.process.frames import module_of

_ROWS, _DEPTH, _COLUMNS = 300_000, 3, 12


def largest(dataset: Any, tables: set[int], rows: list[int] | None = None) -> list[int]:
    """Positions among these `rows`, or among all. `tables` gains the ids of the lists that were searched."""
    if isinstance(dataset, Subset):
        indices = [int(each) for each in dataset.indices]
        return largest(dataset.dataset, tables, indices if rows is None else [indices[at] for at in rows])
    if isinstance(dataset, ConcatDataset) and rows is None:
        parts = zip([0, *dataset.cumulative_sizes], dataset.datasets, strict=False)
        return [start + at for start, part in parts for at in largest(part, tables)]
    found: set[int] = set()
    for _, column in zip(range(_COLUMNS), _columns(dataset, tables), strict=False):
        found.update(sizes.standouts(column[:_ROWS] if rows is None else [column[at] for at in rows[:_ROWS]]))
    return sorted(found)


def name_of(dataset: Any, index: int) -> str | None:
    """The file that an item comes from."""
    for column in (each for each in holders.attributes(dataset).values() if type(each) is list):
        if len(column) == len(dataset):
            for part in column[index] if type(column[index]) is tuple else [column[index]]:
                if isinstance(part, str) and "." in part and len(part) < 200:
                    return part
    return None


def _columns(dataset: Any, tables: set[int]) -> Iterator[list[Any]]:
    pending, seen, length = deque([(dataset, 0)]), set(), len(dataset)
    while pending:
        thing, depth = pending.popleft()
        if id(thing) in seen or type(thing) in sizes.PLAIN:
            continue
        seen.add(id(thing))
        package = module_of(thing).partition(".")[0]
        if sizes.is_dense(thing):
            if thing.shape[:1] == (length,) and thing.shape[1:] in ((), (2,)) and getattr(thing, "is_cpu", True):
                yield thing.tolist()
        elif type(thing) in (list, tuple, dict) and len(thing) == length:
            tables.add(id(thing))
            yield list(thing.values() if type(thing) is dict else thing)
            if type(thing) is dict and all(type(key) is int for key in thing):
                yield [thing[key] for key in sorted(thing)]
        elif package == "pandas" and getattr(thing, "shape", ())[:1] == (length,):
            yield from [thing.tolist()] if thing.ndim == 1 else (column.tolist() for _, column in thing.items())
        elif package == "pyarrow" and getattr(thing, "num_rows", None) == length:
            yield from filter(None, map(_lengths, thing.columns))
        elif isinstance(thing, Subset | ConcatDataset) and depth:
            continue
        elif depth < _DEPTH:
            parts = thing if type(thing) is dict else holders.attributes(thing)
            pending += ((part, depth + 1) for part in list(parts.values())[:64])


def _lengths(column: Any) -> list[int] | None:
    import pyarrow.compute  # type: ignore[import-untyped, unused-ignore]

    kind = str(column.type)
    if "list" in kind.partition("<")[0] or kind.endswith(("string", "binary")):
        measure = pyarrow.compute.list_value_length if "list" in kind else pyarrow.compute.binary_length
        return measure(column).fill_null(0).to_pylist()  # type: ignore[no-any-return]
    return None
