"""`torch.distributed` on simulated cards, with `nccl` or `gloo`.

Process groups stay PyTorch's own, so DDP, FSDP and the rest run unchanged. Underneath, every group is a gloo group on
the host, or with --world a fake one, and the collectives on device tensors are ours.
"""

from collections.abc import Callable
from typing import Any

import torch

from whyoom.core.errors import WhyoomError
from whyoom.runtime.process import patches, session
from whyoom.runtime.process.torch_compat.operators import C


def install() -> None:
    from whyoom.runtime.device.distributed import data_parallel, nccl

    data_parallel.install()
    if not torch.distributed.is_available():
        return
    nccl.install()
    if session.settings.world:
        from whyoom.runtime.device.distributed import stand_alone

        stand_alone.install()

    @patches.around(torch.distributed.distributed_c10d, "_new_process_group_helper")
    def new_group(create: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        from whyoom.runtime.device.distributed import collectives  # most processes never make a group

        if not hasattr(C._distributed_c10d.Work, "boxed"):
            raise WhyoomError(f"whyoom cannot simulate collectives with torch {torch.__version__}. Use 2.4 or later.")
        collectives.install()
        return create(*args, **kwargs)
