"""Hears of what the script does to the allocator through `torch.cuda`, outside any operator."""

import _thread
import atexit
import contextlib
import functools
import os
import re
import time
from collections.abc import Callable
from typing import Any

import torch

from whyoom.core.capture.events import Configure, EmptyCache, Fraction
from whyoom.core.settings import FLUSH_SECONDS
from whyoom.runtime.device import books, cards, library, pools, repeats
from whyoom.runtime.observe import sites, tally
from whyoom.runtime.process import patches, session
from whyoom.runtime.process.torch_compat import allocator_options
from whyoom.runtime.process.torch_compat.operators import C, cuda
from whyoom.runtime.values import lock

_OLDEST_FOR_CUDNN = (7, 5)
_SETTERS = ("_cuda_cudaCachingAllocator_set_allocator_settings", "_accelerator_setAllocatorSettings")
_POOL_USERS = (
    "_cuda_beginAllocateToPool",
    "_cuda_beginAllocateCurrentStreamToPool",
    "_cuda_beginAllocateCurrentThreadToPool",
)
# These make a context or a request by themselves.
_SETTLED = (
    "_cuda_setDevice",
    "_cuda_synchronize",
    "_cuda_cudaCachingAllocator_raw_alloc",
    "_cuda_getCurrentBlasHandle",
)


def install() -> None:
    _after(C, ["_cuda_init"], lambda: _start())
    _after(C, _SETTLED, lambda *_: books.settle())
    _after(C, ("_cuda_emptyCache", "_accelerator_emptyCache"), _emptied)
    _after(C, _SETTERS, _configured)
    _after(C, ["_cuda_setMemoryFraction"], _limited)
    _after(C, _POOL_USERS, pools.begin)
    _after(C, [name for name in dir(C) if re.match("_cuda_(?!get).*Workspace", name)], repeats.forget)
    _after(cuda.CUDAGraph, ["capture_begin"], pools.begin)
    _after(cuda.CUDAGraph, ["capture_begin"], lambda graph, *_: setattr(graph, "whyoom_start", tally.mark()))
    _after(cuda.CUDAGraph, ["capture_end"], _captured)
    _after(cuda.CUDAGraph, ["replay"], lambda graph: tally.repeat(graph.whyoom_start, graph.whyoom_end, 1))
    _after(torch.UntypedStorage, ["resize_"], lambda *_: books.settle("resize_"))
    for module in (cuda, cuda.memory):
        patches.wrap(module, "mem_get_info", _with_other_processes)
    if hasattr(C, "_accelerator_getMemoryInfo"):  # which asks the allocator, and that sees a card without end
        patches.replace(C, "_accelerator_getMemoryInfo", cuda.mem_get_info)
    if session.settings.cards[0].capability < _OLDEST_FOR_CUDNN:
        cudnn: Any = torch.backends.cudnn
        patches.around(cudnn.m, "_init")(_despite_an_old_card)


def _despite_an_old_card(initialize: Callable[[], bool]) -> bool:
    """A new cuDNN is refused once for it. The question is about the card, which the real run has another build for."""
    try:
        return initialize()
    except RuntimeError:
        return initialize()


def _after(owner: Any, names: Any, action: Callable[..., None]) -> None:
    def make(real: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = real(*args, **kwargs)
            with lock:
                action(*args)
            return result

        return call

    for name in names:
        if hasattr(owner, name):
            patches.wrap(owner, name, make)


@functools.cache
def _start() -> None:
    """Most workers never get here, and are spared the rest."""
    from whyoom.runtime.device import calls

    cards.choose_kernels()
    library.state.uncached = os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0"
    if (backend := cuda.get_allocator_backend()) == "native":
        C._cuda_attach_out_of_memory_observer(_refused)
        if text := allocator_options.in_force():
            _configured(text)
    else:
        session.note(f"The allocator backend {backend} was simulated as PyTorch's native one.")
    calls.install()
    atexit.register(books.settle)
    with contextlib.suppress(RuntimeError):  # refused while the interpreter shuts down
        _thread.start_new_thread(_keep_settling, ())


def _keep_settling() -> None:
    """Other processes on the card must hear of what this one frees before it goes idle."""
    while True:
        seen = books.read, library.counters[library.LOGGED]
        time.sleep(FLUSH_SECONDS)
        with lock:
            if seen == (books.read, library.counters[library.LOGGED]):
                books.settle_frees()


def _write(event: Callable[..., Any], *fields: Any) -> None:
    books.settle()
    out = session.writer()
    out.write(event(out.now(), *fields))


def _captured(graph: Any) -> None:
    """Nothing has run yet."""
    graph.whyoom_end = tally.mark()
    tally.repeat(graph.whyoom_start, graph.whyoom_end, -1)


def _emptied() -> None:
    _write(EmptyCache)


def _configured(text: str) -> None:
    _write(Configure, text)


def _limited(fraction: float, index: int) -> None:
    _write(Fraction, cards.device(index).number, fraction, sites.site("set_per_process_memory_fraction", "factory"))


def _refused(index: int, segment: int, *_: int) -> None:
    size = library.native.whyoom_refused() or segment
    if size not in books.optional_sizes:
        books.refuse(index, size)


def _with_other_processes(real: Callable[..., Any]) -> Callable[..., Any]:
    def free_and_total(*args: Any, **kwargs: Any) -> Any:
        real(*args, **kwargs)  # which makes the context
        books.settle()
        cards.see_other_processes()
        return real(*args, **kwargs)

    return free_and_total
