"""The simulated cards as NVML and `nvidia-smi` show them. Ray and others count cards so, and never ask torch.

As with the real ones, all cards are listed whatever CUDA_VISIBLE_DEVICES says, and asking opens no context.
Every binding, vendored or not, loads NVML through ctypes, so that is where it is replaced.
"""

import os
from typing import Any

from whyoom.runtime.process import patches
from whyoom.runtime.process.imports import after_import


def install() -> None:
    after_import("ctypes", lambda ctypes: patches.replace(ctypes.CDLL, "__new__", staticmethod(_load)))


def _load(kind: type, name: Any = None, *_: Any, **__: Any) -> Any:
    if isinstance(name, str) and os.path.basename(name).startswith("libnvidia-ml.so"):
        from whyoom.runtime.device.nvml.library import Library

        return Library()
    return object.__new__(kind)
