"""Knobs such as `env:BATCH`."""

import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from whyoom.runtime.knobs.sightings import saw
from whyoom.runtime.process import patches

if TYPE_CHECKING:
    from whyoom.core.changes import Change

# Compiled code reads these, where no probe can see it.
_READ_NATIVELY = ("PYTORCH_", "TORCH_", "CUDA_", "CUBLAS", "CUDNN_", "NCCL_", "OMP_", "MKL_", "OPENBLAS_", "MALLOC_")


def install(changes: list["Change"]) -> None:
    changed = {change.target: change.value for change in changes}
    for name, value in changed.items():
        if value is not None:
            os.environ[name] = value
        if name.startswith(_READ_NATIVELY):
            saw(f"env:{name}", value, changed=True)
    kind: Any = type(os.environ)
    get, read, write, walk = kind.get, kind.__getitem__, kind.__setitem__, kind.__iter__
    listed: dict[str, str] = {}  # names as a walk over all variables last gave them out, which is no use of any one

    def get_watched(self: Any, key: Any, default: Any = None) -> Any:
        value = get(self, key, default)
        if key in changed or (type(value) in (int, str) and str(value).isdigit() and _called_by_user()):
            saw(f"env:{key}", value, changed=key in changed)
        return value

    def read_watched(self: Any, key: Any) -> Any:
        value = read(self, key)
        if listed.get(key) is not key and (key in changed or (value.isdigit() and _called_by_user())):
            saw(f"env:{key}", value, changed=key in changed)
        return value

    def walk_watched(self: Any) -> Iterator[Any]:
        for key in walk(self):
            listed[key] = key
            yield key

    def write_unless_set(self: Any, key: Any, value: Any) -> None:
        write(self, key, value if changed.get(key) is None else changed[key])

    patches.provide(kind, get=get_watched, __getitem__=read_watched, __iter__=walk_watched)
    if changed:
        patches.provide(kind, __setitem__=write_unless_set)


def _called_by_user() -> bool:
    from whyoom.runtime.process import frames

    frame = sys._getframe(2)
    if frame.f_globals is vars(os) and frame.f_back is not None:  # through os.getenv
        frame = frame.f_back
    return frames.owners[frame.f_code.co_filename] == frames.USER
