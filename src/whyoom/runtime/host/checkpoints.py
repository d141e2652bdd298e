"""Stand-ins for files of weights, for the integrations that load models.

A stand-in is a safetensors file with a true header and a hole for the values. The one for a path lies at the same path
under the run's own folder, so none can reach a cache, whatever the guard on files.
"""

import contextlib
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from whyoom.core.units import KIB, MIB
from whyoom.runtime.process import session

if TYPE_CHECKING:
    from torch import Tensor

OPT_OUT = "WHYOOM_REAL_WEIGHTS"
LARGE = 256 * MIB  # of a file. The simulator keeps no more values than this
SMALL = 64 * KIB  # of a tensor. Such integers hold indices and quantizers' settings, and so are needed
_POINTER = b"version https://git-lfs"  # what a clone without git-lfs has in place of a file

_configured: list[None] = []


def stand_in_for(path: str | os.PathLike[str]) -> str:
    return _root() + os.path.abspath(path)


def is_stand_in(path: str | os.PathLike[str]) -> bool:
    return os.path.realpath(path).startswith(os.path.realpath(_root()) + os.sep)


def found(path: str | os.PathLike[str]) -> str:
    """The path, or its stand-in if that is all there is."""
    return os.fspath(path) if os.path.exists(path) or not os.path.exists(other := stand_in_for(path)) else other


def is_loadable(path: str) -> bool:
    """Whether it is there, and loading it reads no large weights."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(len(_POINTER))
    return start not in (b"", _POINTER) and (path.endswith(".safetensors") or os.path.getsize(path) < LARGE)


@contextlib.contextmanager
def configuration_at_hand() -> Iterator[None]:
    """Within this, the caller can do without a pickled file of weights, which has no header to fetch."""
    _configured.append(None)
    try:
        yield
    finally:
        _configured.pop()


def is_configuration_at_hand() -> bool:
    return bool(_configured)


def write(path: str, size: int, pieces: Iterable[tuple[int, bytes]]) -> str:
    """A file that is a hole but for these, at their offsets. In one step, since each rank writes the same."""
    import tempfile

    os.makedirs(os.path.dirname(path), exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=_root(), delete=False) as file:
        file.truncate(size)
        for offset, piece in pieces:
            file.seek(offset)
            file.write(piece)
    os.replace(file.name, path)
    return path


def header(tensors: Mapping[str, "Tensor"], metadata: Any) -> bytes:
    """What precedes the values of these tensors, in this order, in a safetensors file."""
    from safetensors.torch import _TYPES

    types = {dtype: text for text, dtype in _TYPES.items()}
    entries: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    end = 0
    for name, tensor in tensors.items():
        start, end = end, end + tensor.nbytes
        entries[name] = {"dtype": types[tensor.dtype], "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def write_like(state: Mapping[str, "Tensor"], name: str) -> str:
    """A stand-in with the names, shapes and types of a model's state. Tied weights are saved once."""
    import uuid

    first_names = {id(tensor): key for key, tensor in reversed(list(state.items()))}
    saved = {key: tensor for key, tensor in state.items() if first_names[id(tensor)] == key}
    start = header(saved, {"format": "pt"})
    note_absent(name)
    path = os.path.join(_root(), uuid.uuid4().hex, "model.safetensors")
    return write(path, len(start) + sum(tensor.nbytes for tensor in saved.values()), [(0, start)])


def variables_of(function: str) -> Mapping[str, Any]:
    """Of the library's call that is loading. It knows the model, which its search for files is not told."""
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != function:
        frame = frame.f_back
    return frame.f_locals if frame else {}


def note_absent(name: object) -> None:
    session.note(f"{name} was built from its configuration alone, with stand-ins for its weights.")


def _root() -> str:
    return os.path.join(session.settings.folder, "stand-ins")
