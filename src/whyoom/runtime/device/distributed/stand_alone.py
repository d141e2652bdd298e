"""Process groups for --world N: PyTorch's fake ones, under the names that the job asked for."""

import inspect
import os
from collections.abc import Callable
from typing import Any

import torch

from whyoom.runtime.device.distributed import nccl
from whyoom.runtime.process import patches, session
from whyoom.runtime.process.torch_compat import process_groups
from whyoom.runtime.process.torch_compat.operators import C


def install() -> None:
    c10d, size = process_groups.c10d, session.settings.world
    signature = inspect.signature(c10d.init_process_group)

    @patches.around(c10d, "init_process_group")
    def initialize(real: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        given = signature.bind(*args, **kwargs).arguments
        if given.get("rank", 0) > 0:  # started by the job's own code
            os._exit(0)
        if given.get("world_size", -1) not in (-1, size):
            text = f"The job asks for {given['world_size']} ranks, and was run as one of {size}."
            session.doubt("world", text, next=f"Give --world {given['world_size']}.")
        real(**given | {"init_method": None, "store": C._distributed_c10d.HashStore(), "rank": 0, "world_size": size})
        session.note(f"Rank 0 stands for all {size} ranks, which were taken to hold as much as it does.")

    patches.replace(torch.distributed, "init_process_group", c10d.init_process_group)
    if process_groups.has_boxes():
        process_groups.make_fake(nccl.serve)
    process_groups.allow_partial_checkpoints()
