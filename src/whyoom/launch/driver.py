"""Checks that a simulation can run, and lays out the stand-in driver. Nothing here imports torch."""

import ast
import contextlib
import importlib.util
import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from whyoom.core import versions
from whyoom.core.errors import WhyoomError
from whyoom.core.settings import DRIVER, Settings

_NAMES = ("libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1")  # under which programs look for the real ones


class Torch(NamedTuple):
    version: str | None  # None if it does not say
    has_cuda: bool


def installed_torch() -> Torch:
    """The one beside whyoom."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise WhyoomError(f"torch is not installed beside whyoom. Any build will do, CPU-only too: {_install()}")
    folder = Path(spec.origin).parent
    for file in (folder / "version.py", Path(spec.origin)):
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            for line in file.read_text(errors="replace").splitlines():
                if line.startswith("__version__") and "=" in line:
                    return Torch(ast.literal_eval(line.partition("=")[2].strip()), _has_cuda(folder))
    return Torch(None, _has_cuda(folder))


def require(torch: Torch | None) -> None:
    """`torch` is None for a command, whose processes may each have another."""
    if obstacle := _why_no_driver(torch):
        raise WhyoomError(f"whyoom cannot simulate here: {obstacle}.")
    if torch and torch.version and not versions.is_supported(torch.version, versions.OLDEST):
        raise WhyoomError(f"torch {torch.version} is too old: whyoom needs {versions.OLDEST}. Upgrade it: {_install()}")


def prepare(settings: Settings) -> None:
    if settings.mode == "simulate":
        os.mkdir(settings.driver_folder)
        for name in _NAMES:
            os.symlink(DRIVER, os.path.join(settings.driver_folder, name))


def _why_no_driver(torch: Torch | None) -> str | None:
    if sys.platform != "linux":
        return "it needs Linux"
    if torch and not torch.has_cuda:
        return "it needs a CUDA build of torch, and this one is not"
    if not os.path.exists(DRIVER):
        return "this copy of whyoom lacks its library, which `pip install` builds on x86-64 and 64-bit Arm with glibc"
    return None


def _has_cuda(folder: Path) -> bool:
    return (folder / "lib" / "libc10_cuda.so").exists()


def _install() -> str:
    return f"{shlex.quote(sys.executable)} -m pip install 'torch>={versions.OLDEST}'"
