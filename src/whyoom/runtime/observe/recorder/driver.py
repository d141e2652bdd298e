"""What NVML says about a card. Every answer may be None: containers, WSL and MIG each hide something."""

import contextlib
import os
from typing import Any

_NOT_AVAILABLE = 1 << 62  # NVML's "not available" is all ones


class Handle:
    def __init__(self, number: int, uuid: str) -> None:
        self._nvml: Any = None
        self._handle = None
        with contextlib.suppress(Exception):
            import pynvml  # type: ignore[import-untyped]

            pynvml.nvmlInit()
            self._nvml = pynvml
            # NVML counts cards by bus and CUDA by speed, so the number is only the second choice.
            by_uuid, by_number = pynvml.nvmlDeviceGetHandleByUUID, pynvml.nvmlDeviceGetHandleByIndex
            self._handle = by_uuid(f"GPU-{uuid}") if uuid else by_number(number)

    def used(self) -> int | None:
        """By all processes, without what the driver keeps for itself."""
        if self._handle is not None:
            with contextlib.suppress(Exception):
                return int(self._nvml.nvmlDeviceGetMemoryInfo(self._handle, self._nvml.nvmlMemory_v2).used)
        return None

    def used_by_this_process(self) -> int | None:
        if self._handle is not None:
            with contextlib.suppress(Exception):
                for process in self._nvml.nvmlDeviceGetComputeRunningProcesses(self._handle):
                    if process.pid == os.getpid() and 0 < (process.usedGpuMemory or 0) < _NOT_AVAILABLE:
                        return int(process.usedGpuMemory)
        return None
