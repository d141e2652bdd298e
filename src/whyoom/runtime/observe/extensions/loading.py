"""Notices each compiled library that the process loads, and has those with CUDA code checked."""

import contextlib
import functools
import os
import re
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader
from typing import Any

from whyoom.runtime.process import patches, session

_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "lib-dynload")
# These hold thousands of kernels for rare cases, so a large stack among them says nothing about the job.
_FRAMEWORKS = (
    r"/(torch/lib|nvidia|triton|tensorflow|jaxlib|jax_plugins|cupy|cupy_backends|onnxruntime|tensorrt_libs)/(?!.*-packages/)"
    r"|/lib(torch(_(cuda|cpu|python|nvshmem)\w*)?|c10\w*|magma|nccl|npp[a-z]+|nv(idia|rtc|jpeg|infer|shmem|JitLink)[\w-]*"
    r"|cu(da|dart|blas|blasLt|dnn\w*|fftw?|rand|solver\w*|sparse\w*|pti|file\w*|tensor\w*))[.-][^/]*$"
)

_seen: set[str] = set()


def _report_stacks(path: str) -> None:
    from whyoom.runtime.observe.extensions import stacks

    stacks.report(path)


_found_kernels: Callable[[str], None] = _report_stacks


def when_found(action: Callable[[str], None]) -> None:
    """In place of reporting each such library's stacks: a simulated card waits for launches."""
    global _found_kernels
    _found_kernels = action


def has_kernels(path: str) -> bool:
    return _is_extension(path) and _may_hold_kernels(path)


def install() -> None:
    patches.around(ExtensionFileLoader, "create_module")(functools.partial(_load, lambda _, spec: spec.origin))
    # torch.ops.load_library goes through this.
    patches.on_import("ctypes", "CDLL.__init__", functools.partial(_load, lambda _, name=None, *args, **kwargs: name))


def check_loaded() -> None:
    """For a recording that covers only part of a script: check all that is loaded now."""
    _seen.clear()
    _check_all(_mapped())


def _load(path_among: Callable[..., Any], load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return load(*args, **kwargs)
    finally:  # also after a failure: what cannot load here for want of a driver will load on the real machine
        path = path_among(*args, **kwargs)
        if isinstance(path, str | bytes | os.PathLike) and _is_extension(os.fsdecode(path)):
            _check_all([os.fsdecode(path), *_mapped()])


def _is_extension(path: str) -> bool:
    return not path.startswith(_STANDARD_LIBRARY) and not re.search(_FRAMEWORKS, path)


def _mapped() -> list[str]:
    """Libraries that were found by name, or that came along with another."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            return [os.fsdecode(path) for path in re.findall(rb" r-xp [^/\n]*(/.*)", maps.read())]
    except OSError:
        return []


def _check_all(paths: list[str]) -> None:
    for path in paths:
        try:
            if path not in _seen and (real := os.path.realpath(path)) not in _seen:
                _seen.add(real)
                if has_kernels(real):
                    _found_kernels(real)
        except Exception as error:  # nothing of ours may fail the script's import
            session.note(f"The kernels of {os.path.basename(path)} were not checked for large stacks. {error}")


def _may_hold_kernels(path: str) -> bool:
    """A glance at the names of its sections, which spares most processes from importing the reader."""
    with contextlib.suppress(OSError, ValueError, OverflowError), open(path, "rb") as file:
        header = file.read(64)
        if header.startswith(b"\x7fELF\x02\x01"):
            table, names = int.from_bytes(header[40:48], "little"), int.from_bytes(header[62:64], "little")
            file.seek(table + 64 * names + 24)
            start, size = (int.from_bytes(file.read(8), "little") for _ in range(2))
            file.seek(start)
            return b".nv_fatbin\0" in file.read(min(size, 1 << 20))
    return False
