"""The options that the allocator has. Which variables it reads, and when, depends on the version, so torch is asked."""

import os

import torch

_VARIABLE = "PYTORCH_CUDA_ALLOC_CONF"


def in_force() -> str:
    """Once the native allocator has started."""
    settings = torch.cuda.memory._snapshot().get("allocator_settings")
    if settings is None:  # an old torch, which has one variable
        return os.environ.get(_VARIABLE, "")
    text: str = settings[_VARIABLE]
    # That is only the latest text, and this option outlives one that leaves it out.
    if settings["expandable_segments"] and "expandable_segments" not in text:
        return ",".join(filter(None, [text, "expandable_segments:True"]))
    return text
