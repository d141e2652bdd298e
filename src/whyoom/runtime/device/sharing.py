"""The values of tensors that pass between processes. PyTorch's own code shares the memory, and counts its users."""

import os
from collections.abc import Callable
from typing import Any

import torch

from whyoom.runtime.device import books
from whyoom.runtime.process import patches, session
from whyoom.runtime.values import lock, shared


def install() -> None:
    storage: Any = torch.UntypedStorage
    receive = storage._new_shared_cuda
    patches.around(storage, "_share_cuda_")(_send)
    patches.replace(storage, "_new_shared_cuda", staticmethod(lambda *args: _receive(receive, *args)))


def _send(real: Callable[..., Any], storage: Any) -> tuple[Any, ...]:
    """The handle is passed on unread, so the file with the values travels inside it."""
    index, handle, *rest = real(storage)
    books.settle()
    with lock:
        if handle is None or (memory := books.live.get(storage.data_ptr())) is None:
            return index, handle, *rest
        path = os.path.join(session.settings.folder, f"shared-{os.getpid()}-{memory.number}")
        if not os.path.exists(path):
            shared.publish(memory, path)
    return index, (handle, path), *rest


def _receive(real: Callable[..., Any], index: int, handle: Any, *rest: Any) -> Any:
    handle, path = handle if isinstance(handle, tuple) else (handle, None)
    storage = real(index, handle, *rest)
    books.settle()
    if path is not None:
        with lock:
            memory = books.borrowed[storage.data_ptr()] = books.Memory(-1, storage.nbytes(), None, 0)
            shared.join(memory, path)
    return storage
