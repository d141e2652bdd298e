"""Saves large tensors that nobody computed as holes in the file, which take no disk and read back as zeros."""

import ctypes
import os
import struct
import sys
import zipfile
from collections.abc import Callable
from types import ModuleType
from typing import Any, cast
from unittest import mock

import torch
from torch import Tensor

from whyoom.core.units import MIB
from whyoom.runtime import values
from whyoom.runtime.host import checkpoints, pages
from whyoom.runtime.host.fills import WEIGHTS
from whyoom.runtime.process import patches, session
from whyoom.runtime.process.imports import after_import
from whyoom.runtime.process.torch_compat.operators import C

_HAS_HOLES = hasattr(C.PyTorchFileWriter, "write_record_metadata")  # from torch 2.4


def install() -> None:
    @patches.around(torch.serialization, "_save")
    def save(real: Callable[..., Any], obj: Any, zip_file: Any, *args: Any, **kwargs: Any) -> Any:
        return real(obj, _Archive(zip_file) if _HAS_HOLES else zip_file, *args, **kwargs)

    @patches.around(torch.serialization, "_open_zipfile_writer")
    def open_file(real: Callable[[Any], Any], file: Any) -> Any:
        return real(file) if _HAS_HOLES or hasattr(file, "write") else _OldArchive(file)

    @patches.around(torch.serialization._open_zipfile_writer_buffer, "__init__")
    def open_writer(real: Callable[..., None], writer: Any, stream: Any) -> None:
        is_plain = not hasattr(stream, "write") or _can_seek(stream)
        real(writer, stream if is_plain else _Unseekable(stream))

    after_import("safetensors.torch", _watch_safetensors)


def _as_tensor(storage: Any) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _can_seek(stream: Any) -> bool:
    return hasattr(stream, "seekable") and stream.seekable()


class _Unseekable:
    """The zip writer seeks over a hole, which a pipe cannot, nor the wrapper that a distributed checkpoint uses."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def seek(self, size: int, whence: int) -> None:
        if _can_seek(getattr(self._real, "raw", None)):
            self._real.raw.seek(size, whence)
        else:
            for done in range(0, size, MIB):
                self._real.write(bytes(min(MIB, size - done)))


class _Archive:
    """Stands before the zip writer of `torch.save`."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def write_record(self, name: str, data: Any, size: int) -> None:
        if size >= WEIGHTS and isinstance(data, torch.UntypedStorage) and _is_hole(_as_tensor(data)):
            self._real.write_record_metadata(name, size)
        else:
            self._real.write_record(name, data, size)


class _OldArchive(zipfile.ZipFile):
    """In place of a writer that leaves no holes, and is told only the address of a copy."""

    def __init__(self, path: Any) -> None:
        super().__init__(path, "w")
        self.writestr("archive/version", "3\n")

    def close(self) -> None:
        with mock.patch.object(zipfile, "ZIP64_LIMIT", 2**32 - 2):  # torch refuses long offsets that need not be so
            super().close()

    def write_record(self, name: str, data: Any, size: int) -> None:
        entry, file = zipfile.ZipInfo(f"archive/{name}"), cast(Any, self.fp)
        spare = -(file.tell() + 54 + len(entry.filename)) % 64  # after the header, as `mmap=True` expects
        entry.extra = struct.pack(f"<2sH{spare}x", b"FB", spare)
        with cast(Any, self.open(entry, "w", force_zip64=True)) as out:
            if isinstance(data, str | bytes):
                out.write(os.fsencode(data))
            elif _is_hole(_as_tensor(sys._getframe(1).f_locals["serialized_storages"][name.removeprefix("data/")])):
                file.seek(size, 1)
                out._file_size = size
            else:
                out.write((ctypes.c_char * size).from_address(data if type(data) is int else data.data_ptr()))


def _is_hole(tensor: Tensor) -> bool:
    if tensor.nbytes < WEIGHTS or values.state_of(tensor) != values.UNCOMPUTED:
        return False
    if tensor.is_cpu:
        written = sum(end - start for start, end in pages.written(tensor.data_ptr(), tensor.nbytes))
        if 2 * written > tensor.nbytes:  # the script put values of its own there
            return False
    session.note("Large weights were saved without values: files written by a simulation are not checkpoints.")
    return True


def _watch_safetensors(module: ModuleType) -> None:
    check = getattr(module, "_evaluate_tensors_for_save", None)
    types = set(getattr(module, "_TYPES", {}).values())

    @patches.around(module, "save_file")
    def save_file(real: Any, tensors: Any, filename: Any, metadata: Any = None, **options: Any) -> Any:
        if check and not options:
            check(tensors)
            is_plain = all(tensor.is_contiguous() and tensor.dtype in types for tensor in tensors.values())
            if is_plain and any(map(_is_hole, tensors.values())):
                return _write_safetensors(tensors, filename, metadata)
        return real(tensors, filename, metadata, **options)


def _write_safetensors(tensors: dict[str, Tensor], filename: Any, metadata: Any) -> None:
    """The library has no way to leave a hole. The widest types go first, which keeps every tensor aligned."""
    ordered = dict(sorted(tensors.items(), key=lambda item: -item[1].element_size()))
    with open(filename, "wb") as file:
        file.write(checkpoints.header(ordered, metadata))
        for tensor in ordered.values():
            if _is_hole(tensor):
                file.seek(tensor.nbytes, 1)
            elif tensor.numel():
                file.write(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
        file.truncate()
