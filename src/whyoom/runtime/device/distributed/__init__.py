"""`torch.distributed` on simulated cards, with `nccl` or `gloo`.

Process groups stay PyTorch's own, so DDP, FSDP and the rest run unchanged. Underneath, every group is a gloo group on
the host, or with --world a fake one, and the collectives on device tensors are ours.
"""

from collections.abc import Callable
from typing import Any

import torch

from whyoom.runtime.process import patches, session
from whyoom.runtime.process.torch_compat import process_groups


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

        collectives.install()
        if process_groups.has_boxes():
            return create(*args, **kwargs)
        from whyoom.runtime.device.distributed import plain_groups

        return plain_groups.create(create, *args, **kwargs)
