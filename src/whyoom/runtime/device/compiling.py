"""`torch.compile`, which really runs: its caches are kept apart from the user's, and its buffers get their lines."""

import linecache
import os
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor

from whyoom.core.capture.events import Origin
from whyoom.core.settings import cache_folder
from whyoom.runtime.device import books, cards, triton
from whyoom.runtime.observe import sites
from whyoom.runtime.observe.activity import ModuleName, activity
from whyoom.runtime.process import frames, session
from whyoom.runtime.process.torch_compat import compiler
from whyoom.runtime.process.torch_compat.compiler import Source
from whyoom.runtime.values import lock

_ASSIGNED = re.compile(r"\s*(buf\d+) = |.*\bout=(buf\d+)")
_DEEPEST = 10  # frames between generated code and the books


class _Line(NamedTuple):
    op: str
    origin: Origin
    place: sites.Place | None


_files: dict[str, tuple[dict[str, Source], bool]] = {}
_lines: dict[tuple[str, int], _Line] = {}
_paths: dict[tuple[str, str], ModuleName] = {}  # as forward found them, for backward


def install() -> None:
    frames.generated_folders.append(os.path.join(session.settings.folder, "inductor"))
    _use_own_caches()
    compiler.keep_out_of_dynamo(_use_own_caches)
    compiler.wrap_allocation(_allocating)
    compiler.watch_graphs(_compiled)
    triton.install(_use_own_caches)


def _use_own_caches() -> None:
    """Tuning on a device that takes no time picks at random, so those choices must not outlive the run.

    A cold start also allocates more, and is what a user's first run has. Triton's binaries are the same on any run.
    """
    os.environ.update(
        TORCHINDUCTOR_CACHE_DIR=os.path.join(session.settings.folder, "inductor", str(os.getpid())),
        TRITON_CACHE_DIR=os.path.join(cache_folder() or session.settings.folder, "triton"),
        TRITON_CACHE_AUTOTUNING="0",
        TRITON_LIBCUDA_PATH=session.settings.driver_folder,
        TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE="0",
        TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE="0",
        TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE="0",
        TORCHINDUCTOR_COMPILE_THREADS="1",  # a worker would spend longer importing torch than it saves
        TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER="0",
    )


def _compiled(file: str, sources: dict[str, Source], is_training: bool) -> None:
    _files[file] = sources, is_training
    books.find_places_with(_here)


def _allocating(real: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def empty_strided(*args: Any) -> Tensor:
        with lock:
            if session.settings.raise_oom:
                cards.see_other_processes()
            books.settle()
            result = real(*args)
            op, origin, _ = _line(sys._getframe(1))
            books.enter(op, origin, (result,))
            return result

    return empty_strided


def _here() -> sites.Place:
    frame: FrameType | None = sys._getframe(2)
    for _ in range(_DEEPEST):
        if frame is None:
            break
        if frame.f_code.co_filename in _files:
            return _line(frame).place or sites.here()
        frame = frame.f_back
    return sites.here()


def _line(frame: FrameType) -> _Line:
    key = frame.f_code.co_filename, frame.f_lineno
    if key not in _lines:
        sources, is_training = _files.get(key[0], ({}, False))
        assigned = _ASSIGNED.match(linecache.getline(*key))
        source = sources.get(assigned[1] or assigned[2]) if assigned else None
        origin: Origin = "backward" if activity.in_backward else "graph" if is_training else "op"
        _lines[key] = _Line(source.op if source else "compiled", origin, source and _place(source))
    return _lines[key]


def _place(source: Source) -> sites.Place | None:
    at = frames.Line.among(reversed(source.frames))
    if at.file and frames.owners[at.file] == frames.USER:
        return sites.Place(*at, _module(source), {})
    return sites.here()._replace(library=at.library, module=_module(source), sites={})


def _module(source: Source) -> ModuleName | None:
    outer = activity.module
    if source.module is None:
        return outer
    path, kind = source.module
    if not activity.in_backward or source.module not in _paths:
        root = "" if outer is None or outer.path == outer.type else outer.path.removesuffix("_orig_mod").rstrip(".")
        _paths[source.module] = ModuleName(".".join(filter(None, (root, path))) or kind, kind)
    return _paths[source.module]
