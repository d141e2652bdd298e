"""Each update begins with a copy of the rollout buffer, which NumPy allocates out of our sight."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from whyoom.core import libraries
from whyoom.runtime.host import arrays, ledger
from whyoom.runtime.process import patches


@libraries.register("arrays")
def count_arrays() -> None:
    patches.on_import("stable_baselines3.common.buffers", "BaseBuffer.swap_and_flatten", _count_copy)


def _count_copy(flatten: Callable[[Any], Any], arr: Any) -> Any:
    with ledger.copying():
        is_ring = arrays.is_ring(arr) and arr.shape[1] > 1  # with one environment there is no copy
        flat = arrays.blank_copy(arr, (len(arr) * arr.shape[1], *arr.shape[2:])) if is_ring else flatten(arr)
        if type(flat) is np.ndarray and flat.nbytes >= ledger.SIZEABLE and not np.may_share_memory(flat, arr):
            arrays.count_copy(flat, sys._getframe())
        return flat
