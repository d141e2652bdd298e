"""spconv 2. Its host code runs and allocates as on a GPU, given the counts that its index kernels would have found.

Those come from its own CPU code, which every build has, and so do the cells that size the layers that follow.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor

from whyoom.core import libraries
from whyoom.runtime import values
from whyoom.runtime.device import books
from whyoom.runtime.device.running import reading_count
from whyoom.runtime.process import patches
from whyoom.runtime.values import REAL, sizes

_OPS = "spconv.pytorch.ops"
_GEOMETRY = "batch_size spatial_shape ksize stride padding dilation out_padding subm transpose"


@libraries.register("sizes")
def supply_rule_books() -> None:
    for name in ("get_indice_pairs", "get_indice_pairs_implicit_gemm"):
        patches.on_import(_OPS, name, _with_rule_book)


def _with_rule_book(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(real).bind(*args, **kwargs)
    call.apply_defaults()
    named, cells = call.arguments, call.arguments["indices"]
    if not cells.is_cuda:
        return real(*args, **kwargs)
    is_native, memory = named["algo"].name == "Native", books.memory_of(cells)
    state, fill = memory.state, memory.fill
    if state != REAL:
        sizes.doubt("a sparse convolution")
    # Implicit GEMM over the same cells needs no count.
    reached, pairs = _on_host(cells, named) if is_native or not named["subm"] else (cells, None)
    with reading_count(len(reached) + is_native):  # the native algorithm also counts a mark for the end
        found = real(*args, **kwargs)
    books.settle()
    memory.state, memory.fill, memory.is_foreign = state, fill, False  # its kernels only read these
    if not named["subm"]:
        _give(found[0], reached[: len(found[0])], state)
    if is_native:
        _give(found[2], pairs, state)
    return found


def _on_host(cells: Tensor, named: dict[str, Any]) -> tuple[Tensor, Any]:
    """The output's cells, and how many pairs each offset of the kernel has."""
    ops, geometry = sys.modules[_OPS], {name: named[name] for name in _GEOMETRY.split()}
    reached, _, pairs = ops.get_indice_pairs(values.on_host(cells).contiguous(), algo=ops.ConvAlgo.Native, **geometry)
    return reached, pairs


def _give(tensor: Tensor, host: Any, state: int) -> None:
    sizes.give(tensor, host.clone(), state)
    books.memory_of(tensor).is_foreign = False
