"""The simulated card. Nothing above the driver is modelled: the user's own torch runs its allocator and host code.

The C `library` answers for CUDA and logs each request, and launches do nothing. `calls` stands before every operator,
so that `books` can say who made each request and `results` can give it values, or `repeats` do as it did before.
"""

import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from whyoom.core import versions
from whyoom.runtime.process import patches, session


def install(torch: ModuleType) -> bool:
    """Call once, right after torch is imported. False if this process's copy cannot be simulated."""
    import platform  # every process imports this file, and most never get here

    from whyoom.core.capture.events import Simulated

    version = str(torch.__version__)
    if not torch.version.cuda or not versions.is_supported(version, versions.OLDEST):
        text = f"A process with torch {version} was not simulated."
        session.doubt("version", text, next=f"Give {sys.executable} a CUDA build of torch {versions.OLDEST} or later.")
        return False
    from whyoom.runtime import observe, values
    from whyoom.runtime.device import books, cards, compiling, distributed, extensions, queries, sharing, torch_cuda
    from whyoom.runtime.process.torch_compat import kernels

    values.install(books.memory_of)
    kernels.start()
    for part in (cards, queries, torch_cuda, sharing, extensions, compiling):
        part.install()
    distributed.install()
    observe.install(books.locate)
    _doubt_if_newer("torch", version, versions.NEWEST_KNOWN)
    _doubt_if_newer("Python", platform.python_version(), versions.NEWEST_KNOWN_PYTHON)
    session.write(Simulated, "driver", version)
    return True


def hide_real_driver() -> None:
    """By name, the library is found ahead of NVIDIA's. This covers a script that gives the real one's whole path."""

    def load(real: Callable[..., None], self: Any, name: Any = None, *args: Any, **kwargs: Any) -> None:
        is_driver = isinstance(name, str | bytes | os.PathLike) and "/libcuda.so" in os.fsdecode(name)
        real(self, "libcuda.so.1" if is_driver else name, *args, **kwargs)

    patches.on_import("ctypes", "CDLL.__init__", load)


def _doubt_if_newer(name: str, version: str, known: str) -> None:
    if versions.is_newer(version, known):
        text = f"whyoom is known to work up to {name} {known}, and this is {version}."
        session.doubt("version", text, next=f"Upgrade whyoom, or use {name} {known}.")
