"""Where the recorder enters torch. The wrappers stay for good, and do nothing while there is no recording."""

import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

import torch

from whyoom.runtime import observe
from whyoom.runtime.observe.recorder.marks import Marker
from whyoom.runtime.observe.recorder.recording import Block, Recording
from whyoom.runtime.process import frames, patches, safety, session
from whyoom.runtime.process.safety import guarded
from whyoom.runtime.process.torch_compat import observing
from whyoom.runtime.process.torch_compat.compiler import is_compiling

Action = Callable[..., None]  # takes the recording, then the arguments of a call

_current: Recording | None = None
_wanted = False


def install() -> None:
    global _wanted
    _wanted = True
    _wrap_torch()
    torch.cuda._lazy_call(_begin)  # type: ignore[no-untyped-call]


@guarded
def finish() -> None:
    """End the recording of a process that goes on."""
    if _current is not None:
        _current.finish()
    _forget()


@guarded
def _begin() -> None:
    global _current
    if _wanted and _current is None:
        if (backend := torch.cuda.get_allocator_backend()) != "native":
            text = f"The allocator backend {backend} keeps no history, so nothing was recorded."
            session.doubt("allocator", text, next="Record it without `backend:` in PYTORCH_CUDA_ALLOC_CONF.")
            return
        _current = Recording()
        safety.when_failing(_forget, _current.abandon)
        _observe()
        _current.start()


def _forget() -> None:
    global _current, _wanted
    _current, _wanted = None, False
    safety.when_failing()


def _after_fork() -> None:
    if _current is not None:  # CUDA cannot be used here any more
        _current.abandon(in_fork=True)
        _forget()


@functools.cache
def _observe() -> None:
    observing.on_out_of_memory(_while_recording(Recording.refused))


@functools.cache
def _wrap_torch() -> None:
    observe.install(_locate)
    os.register_at_fork(after_in_child=_after_fork)
    _wrap(*observing.HISTORY_SWITCHES, before=_lend_history, after=lambda recording, *_, **__: recording.resume())
    _wrap(*observing.PEAK_RESETS, before=Recording.before_peaks_reset)
    _wrap(*observing.COUNT_RESETS, before=lambda recording, device: recording.history.before_counts_reset(device))
    _wrap(*observing.FRACTION_SETTERS, after=Recording.set_fraction)
    _wrap(*observing.NODE_HOOK_PUSHES, after=functools.partial(_count_foreign_hooks, 1))
    _wrap(*observing.NODE_HOOK_POPS, after=functools.partial(_count_foreign_hooks, -1))
    _wrap(torch.nn.Module, ["eval"], before=lambda recording, _: recording.notice(frames.caller()))
    _wrap(torch.cuda.CUDAGraph, ["capture_begin"], before=lambda recording, *_, **__: recording.set_capturing(True))
    _wrap(torch.cuda.CUDAGraph, ["capture_end"], after=lambda recording, *_: recording.set_capturing(False))
    _wrap(torch.cuda.OutOfMemoryError, ["__init__"], before=lambda recording, *_: recording.error_reached_python())


def _lend_history(recording: Recording, enabled: object = None, *_: object, **__: object) -> None:
    recording.lend_history(bool(enabled))


def _count_foreign_hooks(change: int, *_: object) -> None:
    Marker.foreign_hooks = max(0, Marker.foreign_hooks + change)


def _locate(tensor: torch.Tensor) -> Block | None:
    return _locate_in(_current, tensor) if _current is not None and _current.detailed else None


_locate_in = guarded(Recording.locate)


def _while_recording(action: Action) -> Callable[..., None]:
    @guarded
    def act(*args: Any, **kwargs: Any) -> None:
        if _current is not None:
            action(_current, *args, **kwargs)

    return act


def _wrap(owner: object, names: Iterable[str], *, before: Action | None = None, after: Action | None = None) -> None:
    """Tell the recording of each call to those of these functions that this release of torch has."""
    first, last = (action and _while_recording(action) for action in (before, after))

    def told(real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if first and not is_compiling():
            first(*args, **kwargs)
        result = real(*args, **kwargs)
        if last:
            last(*args, **kwargs)
        return result

    for name in names:
        if hasattr(owner, name):
            patches.around(owner, name)(told)
