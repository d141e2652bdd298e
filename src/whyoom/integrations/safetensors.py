"""The file format of most weights.

Of a large file of weights, only the header and the small tensors are read.
"""

import json
import os
from collections.abc import Callable
from typing import Any

from whyoom.core import libraries
from whyoom.runtime.host import checkpoints
from whyoom.runtime.process import patches, session

_LONGEST_HEADER = 100_000_000  # the format's own limit


@libraries.register("weights")
def spare_weights() -> None:
    patches.on_import("safetensors", "safe_open", _open)


def _open(real: Callable[..., Any], filename: Any, framework: str, device: Any = "cpu", **options: Any) -> Any:
    path = checkpoints.found(filename)
    if framework in ("pt", "torch", "pytorch"):
        try:
            if os.path.getsize(path) >= checkpoints.LARGE or checkpoints.is_stand_in(path):
                file = _File(path, device)
                if file.is_hollow or file.holds_weights():
                    text = "Large weights were neither downloaded nor read: stand-ins of the same sizes were used."
                    session.note(f"{text} If their values decide a size, set {checkpoints.OPT_OUT}=1.")
                    return file
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            pass  # the library says what is wrong with it
    return real(path, framework, device, **options)


class _File:
    """What `safe_open` returns. The library's own maps the whole file, which a small machine may refuse."""

    def __init__(self, path: str, device: Any) -> None:
        self.path, self.device = path, device
        self.is_hollow = checkpoints.is_stand_in(path)
        with open(path, "rb") as file:
            length = int.from_bytes(file.read(8), "little")
            self._entries: dict[str, Any] = json.loads(file.read(min(length, _LONGEST_HEADER)))
        self._metadata = self._entries.pop("__metadata__", None)
        self.start = 8 + length
        if self.start + max(entry["data_offsets"][1] for entry in self._entries.values()) != os.path.getsize(path):
            raise ValueError(path)

    def holds_weights(self) -> bool:
        """Data sets come in this format too, and their values decide sizes."""
        return 4 * sum("weight" in name for name in self._entries) >= len(self._entries)

    def __enter__(self) -> "_File":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def metadata(self) -> Any:
        return self._metadata

    def keys(self) -> list[str]:
        return sorted(self._entries)

    def offset_keys(self) -> list[str]:
        return sorted(self._entries, key=lambda name: self._entries[name]["data_offsets"])

    def get_slice(self, name: str) -> "_Slice":
        if name not in self._entries:
            from safetensors import SafetensorError

            raise SafetensorError(f"File does not contain tensor {name}")
        return _Slice(self, self._entries[name])

    def get_tensor(self, name: str) -> Any:
        return self.get_slice(name).on_host().to(self.device)

    def get_tensors(self) -> dict[str, Any]:
        return {name: self.get_tensor(name) for name in self.offset_keys()}


class _Slice:
    def __init__(self, file: _File, entry: dict[str, Any]) -> None:
        self._file, self._entry = file, entry

    def get_shape(self) -> list[int]:
        return list(self._entry["shape"])

    def get_dtype(self) -> str:
        return str(self._entry["dtype"])

    def __getitem__(self, index: Any) -> Any:
        return self.on_host()[index].to(self._file.device)

    def on_host(self) -> Any:
        import torch
        from safetensors.torch import _TYPES

        from whyoom.runtime.host import stand_ins

        dtype: Any = _TYPES[self.get_dtype()]
        start, end = self._entry["data_offsets"]
        if not 0 < end - start <= checkpoints.SMALL or (self._file.is_hollow and dtype.is_floating_point):
            return stand_ins.weight(self.get_shape(), dtype)
        with open(self._file.path, "rb") as file:
            file.seek(self._file.start + start)
            return torch.frombuffer(bytearray(file.read(end - start)), dtype=dtype).reshape(self.get_shape())
