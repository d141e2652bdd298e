"""Triton compiles its kernels as ever. The C stubs that launch them would need a compiler, so these stand in."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from whyoom.core import versions
from whyoom.runtime.device import books
from whyoom.runtime.device.library import state
from whyoom.runtime.observe import tally
from whyoom.runtime.process import patches
from whyoom.runtime.process.imports import after_import
from whyoom.runtime.values import arguments, lock

_REGISTERS, _THREADS = 32, 1024
# By their numbers in CUDA.
_GRID = (5, 6, 7)
_ATTRIBUTES = {
    "max_shared_mem": 97, "max_num_regs": 12, "multiprocessor_count": 16, "warpSize": 10,
    "sm_clock_rate": 13, "mem_clock_rate": 36, "mem_bus_width": 37,
}  # fmt: skip

_names: dict[int, str] = {}  # of the kernels, by their handles


def install(before_caching: Callable[[], None]) -> None:
    def patch_driver(driver: ModuleType) -> None:
        for name in ("compile_module_from_src", "compile_module_from_file"):
            if hasattr(driver, name):
                patches.replace(driver, name, lambda *_, **__: _Stubs())

    def patch_cache(cache: ModuleType) -> None:
        @patches.around(cache.FileCacheManager, "__init__")
        def open_cache(real: Callable[..., None], *args: Any, **kwargs: Any) -> None:
            before_caching()
            real(*args, **kwargs)

    after_import("triton.backends.nvidia.driver", patch_driver)
    after_import("triton.runtime.cache", patch_cache)
    after_import("triton.backends", lambda backends: _patch_loaded_by_path(backends, patch_driver))


def _patch_loaded_by_path(backends: ModuleType, patch: Callable[[Any], None]) -> None:
    """Triton 3.0 to 3.2 load the driver's module without importing it."""
    if backend := getattr(backends, "backends", {}).get("nvidia"):
        patch(_Namespace(backend.driver.__init__.__globals__))


class _Namespace:
    def __init__(self, members: dict[str, Any]) -> None:
        self.__dict__ = members


class _Stubs:
    """Both of Triton's compiled modules. What is not named here has no effect on memory."""

    ARG_CONSTEXPR, ARG_KERNEL, ARG_TUPLE = range(3)

    def __getattr__(self, name: str) -> Any:
        return patches.ignore

    def launch(self, *args: Any) -> None:
        grid = args[:3]
        if all(grid) and any(size > state.attributes[limit] for size, limit in zip(grid, _GRID, strict=True)):
            raise RuntimeError(f"Triton Error [CUDA]: invalid argument (the grid {grid} is larger than CUDA allows)")
        with lock:
            given = [(tensor, memory) for tensor in arguments.tensors_in(args) if (memory := books.locate(tensor))]
            for _, memory in given:
                books.touch(memory)
            tally.count(books.last_site, _names.get(args[4], "triton"), [tensor for tensor, _ in given], None)

    def load_binary(self, name: str, *_: Any) -> tuple[int, ...]:
        """The module, the function, its registers and spills, and from Triton 3.4 the most threads that it can have."""
        has_threads = versions.is_supported(sys.modules["triton"].__version__, "3.4")
        _names[function := len(_names) + 1] = name
        return (1, function, _REGISTERS, 0, _THREADS)[: 4 + has_threads]

    def get_device_properties(self, _: int) -> dict[str, int]:
        return {name: state.attributes[number] for name, number in _ATTRIBUTES.items()}

    def cuOccupancyMaxActiveClusters(self, *_: Any) -> int:
        return 2
