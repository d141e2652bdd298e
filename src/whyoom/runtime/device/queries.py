"""Answers what the library asks of Python: copies across the bus, and the sizes that closed libraries decide."""

import ctypes
import traceback
from collections.abc import Callable
from typing import Any

import torch

from whyoom.core.units import MIB
from whyoom.runtime import values
from whyoom.runtime.device import books, cudnn, cufft, library, outside, special
from whyoom.runtime.device.running import running
from whyoom.runtime.process import frames, session
from whyoom.runtime.process.torch_compat import kernels
from whyoom.runtime.values import REAL, sizes

_LARGEST_FILLED = 16 * MIB  # a larger target is left as it is, since writing to it takes RAM
_INT32 = 2**31 - 1
_FAILED = 999


def install() -> None:
    answers: dict[str, Callable[[Any], int | None]] = {"download": _download, "upload": _upload}
    answers["cusolverDnXgeev_bufferSize"] = _unknown_workspace
    answers["first-launch"] = lambda words: outside.note_launch(words[0])
    by_name = {name.encode(): answer for name, answer in (answers | cudnn.ANSWERS | cufft.ANSWERS).items()}

    def ask(name: bytes, words: Any) -> int:
        try:
            return by_name[name](words) or 0
        except Exception:  # it cannot pass through C
            text = f"whyoom could not answer {name.decode()}: {traceback.format_exc(0).strip()}."
            session.doubt("unknown-call", text, next="`whyoom record` measures the job on a real GPU.")
            return _FAILED

    library.state.ask_python = library.Answer(ask)


def _unknown_workspace(words: Any) -> None:
    """The one query that cuSOLVER cannot answer without a driver."""
    for out in words[17:19]:
        ctypes.c_size_t.from_address(out).value = 0
    text = "cuSOLVER's workspace for linalg.eig cannot be sized."
    session.doubt("workspace", text, where=frames.caller(), next="`whyoom record` measures it on a real GPU.")


def _download(words: Any) -> None:
    target, source, size, is_foreign = words[:4]
    if running.is_downloading:
        return
    if size <= _LARGEST_FILLED:
        ctypes.memset(target, 0, size)
    if running.count is not None:
        return _write_count(target, size, running.count)
    if running.is_opaque:
        running.has_read = True
        return
    books.settle()
    memory, start = books.around(source) or (None, 0)
    if memory is not None and memory.host is not None:
        kept = memory.host.untyped_storage()
        ctypes.memmove(target, kept.data_ptr() + start, max(min(size, kept.nbytes() - start), 0))
    elif memory is not None and memory.state == REAL and memory.fill and memory.fill[0]:
        value, dtype = memory.fill
        torch.frombuffer((ctypes.c_char * size).from_address(target), dtype=dtype).fill_(value)
    if memory is not None and memory.state != values.UNCOMPUTED:
        special.note_read(memory)
    elif running.extension:
        running.extension_has_read = True
    elif running.call:
        if running.is_dynamic:
            sizes.doubt(f"the result of {running.call[0]}")
    elif is_foreign or not kernels.is_making_from_data():
        sizes.doubt("what compiled code made")


def _write_count(target: int, size: int, count: int) -> None:
    """A count too large for 32 bits is read as those of several chunks."""
    chunks = size // 4 if count > _INT32 and running.call and running.call[0] == "nonzero" else 0
    parts = [(count + at) // chunks for at in range(chunks)]
    data = b"".join(part.to_bytes(4, "little") for part in parts) or count.to_bytes(8, "little")
    ctypes.memmove(target, data, min(size, len(data)))


def _upload(words: Any) -> bool:
    """Whether the bytes were kept. An operator's own are seen to with its values."""
    source, size = words[1:3]
    if running.call or not size or not values.has_room(size, torch.uint8):
        return False
    data = bytearray((ctypes.c_char * size).from_address(source))
    books.uploads.append(torch.frombuffer(data, dtype=torch.uint8))
    return True
