"""The libraries that read or write files in native code, and where each takes its path."""

import functools
import os
import posix
from collections.abc import Callable
from stat import S_ISREG
from types import ModuleType
from typing import Any

from whyoom.runtime.process import patches
from whyoom.runtime.process.imports import after_import
from whyoom.runtime.process.write_guard import changes, tree
from whyoom.runtime.process.write_guard.native import (
    Locate,
    by_mode,
    redirected,
    to_fill,
    to_read,
    to_replace,
    to_update,
)

_LARGE_DATABASE = 64 << 20


def _mapped(path: str, /, shared: bool = False, *_: Any, **__: Any) -> str:
    return to_update(path) if shared else to_read(path)


def _as_path(path: str, /, **_: Any) -> Any:
    from pathlib import Path

    return Path(to_update(path))


def _database(name: str) -> str:
    if not name.startswith("file:"):
        return name if name == ":memory:" else _database_file(name, read_only=False)
    from urllib.parse import parse_qs, quote, unquote, urlsplit

    uri = urlsplit(name)
    mode = parse_qs(uri.query).get("mode")
    if mode == ["memory"] or uri.path in ("", ":memory:"):
        return name
    return f"file:{quote(_database_file(unquote(uri.path), read_only=mode == ['ro']))}?{uri.query}"


def _database_file(path: str, *, read_only: bool) -> str:
    try:
        node = tree.find(path)
        if not S_ISREG(node.mode):
            return to_read(path) if read_only else changes.to_write(node)
    except OSError:
        return f"{tree.spare_location()}/missing"  # for SQLite's own error
    if not node.upper:
        if read_only and _reads_leave_no_trace(tree.location(node)):
            return tree.location(node)
        # These hold transactions that are not yet in the database, or that must be rolled back.
        for suffix in ("-wal", "-journal"):
            companion = tree.find(node.path + suffix)
            if companion.mode:
                changes.to_alter(companion)
    return changes.to_alter(node)


def _reads_leave_no_trace(place: str) -> bool:
    """Small databases are copied even to be read, so that the reader sees what the job writes later."""
    with open(posix.open(place, os.O_RDONLY), "rb") as file:
        uses_wal = file.read(19)[18:] == b"\2"
        return not uses_wal and file.seek(0, os.SEEK_END) > _LARGE_DATABASE


def _connect(connect: Callable[..., Any], database: Any, *args: Any, **options: Any) -> Any:
    name = os.fsdecode(database)
    return connect(name and _database(name), *args, **options)


def _sqlite(module: Any) -> None:
    patches.around(module, "connect")(_connect)
    patches.replace(module.dbapi2, "connect", module.connect)


def _socket(path: str, /) -> str:
    """Sockets are real, unless their folder is not."""
    if "\0" in path:  # a name outside the file system
        return path
    node = tree.find(path)
    folder = tree.location(node.parent)
    if tree.leads_to(os.path.dirname(path) or ".", folder):
        return path
    shortcut = tree.spare_location()  # an address holds only about a hundred characters
    posix.symlink(folder, shortcut)
    return f"{shortcut}/{node.name}"


def _start_ray(init: Callable[..., Any], *args: Any, _temp_dir: object = None, **options: Any) -> Any:
    return init(*args, **options)  # Ray's native processes need a real folder, and only the usual one is


def _arrow(module: ModuleType) -> None:
    from whyoom.runtime.process.write_guard import arrow

    arrow.install(module)


# By module: the function, the position and keyword of its path, and how the path is used.
_PATHS: dict[str, list[tuple[str, int, str, Locate]]] = {
    "torch": [
        ("_C.PyTorchFileWriter.__init__", 1, "name", to_replace),
        ("_C.PyTorchFileReader.__init__", 1, "name", to_read),
        ("_C.ScriptModule.save", 1, "filename", to_replace),
        ("_C.ScriptModule._save_for_mobile", 1, "filename", to_replace),
        ("_C.ScriptFunction.save", 1, "filename", to_replace),
        ("_C.import_ir_module", 1, "filename", to_read),
        ("UntypedStorage.from_file", 0, "filename", _mapped),
        ("from_file", 0, "filename", _mapped),
        ("_C._autograd._ProfilerResult.save", 1, "path", to_replace),
        ("_C._distributed_c10d.FileStore.__init__", 1, "file_name", to_update),
    ],
    "safetensors": [("serialize_file", 1, "filename", to_replace), ("safe_open", 0, "filename", to_read)],
    # Native only when TensorFlow is installed.
    "tensorboard.summary.writer.event_file_writer": [("EventFileWriter.__init__", 1, "logdir", to_fill)],
    "h5py": [("File.__init__", 1, "name", by_mode)],
    "cv2": [
        ("imwrite", 0, "filename", to_replace),
        ("imread", 0, "filename", to_read),
        ("VideoWriter", 0, "filename", to_replace),
        ("VideoCapture", 0, "filename", to_read),
    ],
    "pyarrow": [("OSFile", 0, "path", by_mode), ("memory_map", 0, "path", by_mode)],
    "pyarrow.parquet": [("read_table", 0, "source", to_read)],
    "pyarrow.feather": [("write_feather", 1, "dest", to_replace), ("read_table", 0, "source", to_read)],
    "pyarrow.csv": [("write_csv", 1, "output_file", to_replace), ("read_csv", 0, "input_file", to_read)],
    "huggingface_hub.file_download": [("xet_get", 0, "incomplete_path", _as_path)],
    "tokenizers": [("Tokenizer.save", 1, "path", to_replace), ("Tokenizer.from_file", 0, "path", to_read)],
    "socket": [(f"socket.{method}", 1, "address", _socket) for method in ("bind", "connect", "connect_ex")],
    "ctypes": [("_dlopen", 0, "name", lambda path, *_: to_read(path) if "/" in path else path)],
}


def _redirect(module: ModuleType, name: str) -> None:
    for path, position, keyword, locate in _PATHS[name]:
        if found := patches.find(module, path):
            patches.replace(*found, redirected(getattr(*found), position, keyword, locate))


def install() -> None:
    for name in _PATHS:
        after_import(name, functools.partial(_redirect, name=name))
    after_import("pyarrow.fs", _arrow)
    patches.on_import("ray._private.worker", "init", _start_ray)
    after_import("sqlite3", _sqlite)
