"""LeRobot. To read a chunk of actions, it decodes the pictures of all those frames too: seconds for each sample."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from whyoom.core import libraries
from whyoom.runtime.process import patches


@libraries.register("chores")
def install() -> None:
    patches.on_import("lerobot.datasets.lerobot_dataset", "LeRobotDataset._query_hf_dataset", _query)


def _query(real: Callable[..., Any], dataset: Any, query_indices: dict[str, list[int]]) -> Any:
    """The same result, from a table of only the columns that are asked for."""
    narrow = copy.copy(dataset)
    narrow.hf_dataset = _with_columns(dataset.hf_dataset, tuple(query_indices))
    return real(narrow, query_indices)


@functools.lru_cache(16)
def _with_columns(table: Any, names: tuple[str, ...]) -> Any:
    present = [name for name in names if name in table.column_names]
    return table.select_columns(present) if present else table
