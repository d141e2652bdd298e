"""Moving memory between storages."""

import ctypes
from typing import Any

_WORDS = 5  # a DataPtr, then the size


def swap_data(left: Any, right: Any) -> None:
    """Give `left`, and so all its views, the memory of `right`. Both are on the host, and `left` has some."""
    if hasattr(left, "_swap_data_ptr_"):
        if left.nbytes() != right.nbytes():  # it needs equal sizes, or one side empty
            left._swap_data_ptr_(type(right)(0))
        left._swap_data_ptr_(right)
        return
    words: Any = ctypes.c_size_t * (4 + _WORDS)
    ours, theirs = words.from_address(left._cdata), words.from_address(right._cdata)
    start = list(ours).index(left.data_ptr())  # after the counts of references, whose width has changed
    span = slice(start, start + _WORDS)
    ours[span], theirs[span] = theirs[span], ours[span]
