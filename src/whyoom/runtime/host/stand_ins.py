"""Host tensors in place of weights that were not read."""

from collections.abc import Sequence

import torch
from torch import Tensor

from whyoom.core import versions
from whyoom.runtime import values
from whyoom.runtime.host import copies, fills, pages, patterns
from whyoom.runtime.values.stand_ins import FLOATS


def weight(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Like a mapped file's, its pages count as nobody's RAM."""
    meta = torch.empty(shape, dtype=dtype, device="meta")
    tensor = patterns.reserved_like(meta) if meta.nbytes >= fills.WEIGHTS else None
    if tensor is None:
        tensor = torch.full(shape, FLOATS[0] * dtype.is_floating_point, device="cpu").to(dtype)
    elif versions.is_supported(str(torch.__version__), "2.2"):  # before that a storage keeps no attributes
        if dtype.is_floating_point:
            dtypes = (torch.float32, dtype)
            patterns.lay(tensor, patterns.Pattern("uniform_", FLOATS, dtypes, pages.period(tensor.numel())))
        copies.follow(tensor)
    values.mark_host_uncomputed(tensor)
    return tensor
