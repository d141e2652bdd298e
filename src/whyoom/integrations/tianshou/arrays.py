"""After each step, its trainer looks for NaN in two copies of the whole buffer. They are counted, and not made."""

import sys
from collections.abc import Callable
from typing import Any

from whyoom.core import libraries
from whyoom.runtime.host import ledger, origins
from whyoom.runtime.process import patches, session

_CHECKED = 64  # transitions


@libraries.register("arrays")
def count_arrays() -> None:
    if session.settings.mode == "simulate":
        patches.on_import("tianshou.data.buffer.buffer_base", "ReplayBuffer.hasnull", _check_few)


def _check_few(real: Callable[[Any], bool], buffer: Any) -> bool:
    if len(buffer) <= _CHECKED:
        return real(buffer)
    few, sizes = buffer[buffer.sample_indices(0)[:_CHECKED]], list[int]()
    few.apply_values_transform(lambda values: sizes.append(values.nbytes))
    if (row := sum(sizes) // _CHECKED) * len(buffer) >= ledger.SIZEABLE:
        origin, under_way = origins.origin(sys._getframe())._replace(name="Tianshou's check for NaN"), [True]
        ledger.add_absent(origin, 2 * len(buffer) * row, (2, len(buffer), row), "uint8", lambda: bool(under_way))
        under_way.clear()
    return bool(few.hasnull())
