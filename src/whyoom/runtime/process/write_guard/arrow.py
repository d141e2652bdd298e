"""Arrow's local file system, through which Ray, RLlib and Parquet files are saved, is native throughout."""

import ctypes
import gc
import os
import shutil
from stat import S_ISDIR
from typing import Any

from whyoom.runtime.process import patches
from whyoom.runtime.process.write_guard.native import redirected, to_read, to_replace, to_update


def _create_dir(_: object, path: str, *, recursive: bool = True) -> None:
    if not os.path.isdir(path):
        os.makedirs(path, exist_ok=True) if recursive else os.mkdir(path)


def _delete_dir_contents(_: object, path: str, *, accept_root_dir: bool = False, missing_dir_ok: bool = False) -> None:
    if missing_dir_ok and not os.path.exists(path):
        return
    for entry in list(os.scandir(path)):
        shutil.rmtree(entry.path) if entry.is_dir(follow_symlinks=False) else os.unlink(entry.path)


def install(fs: Any) -> None:
    local = fs.LocalFileSystem

    def describe(given: Any) -> Any:
        path = os.fspath(given)
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return fs.FileInfo(path, fs.FileType.NotFound)
        if S_ISDIR(status.st_mode):
            return fs.FileInfo(path, fs.FileType.Directory, mtime_ns=status.st_mtime_ns)
        return fs.FileInfo(path, fs.FileType.File, mtime_ns=status.st_mtime_ns, size=status.st_size)

    def describe_below(folder: str, recursive: bool) -> list[Any]:
        found = [describe(entry.path) for entry in os.scandir(folder)]
        inner = [info.path for info in found if recursive and info.type == fs.FileType.Directory]
        return found + [info for path in inner for info in describe_below(path, True)]

    def get_file_info(_: object, paths_or_selector: Any) -> Any:
        asked = paths_or_selector
        if not isinstance(asked, fs.FileSelector):
            return list(map(describe, asked)) if isinstance(asked, list | tuple) else describe(asked)
        if asked.allow_not_found and not os.path.exists(asked.base_dir):
            return []
        return describe_below(asked.base_dir, asked.recursive)

    def copy_file(source_fs: Any, source: str, target_fs: Any, target: str, *_: object) -> None:
        with source_fs.open_input_stream(source, None) as original, target_fs.open_output_stream(target, None) as copy:
            shutil.copyfileobj(original, copy)

    def copy_folder(source_fs: Any, selector: Any, target_fs: Any, target: str, *_: object) -> None:
        for info in source_fs.get_file_info(selector):
            path = os.path.join(target, os.path.relpath(info.path, selector.base_dir))
            target_fs.create_dir(os.path.dirname(path) if info.is_file else path)
            if info.is_file:
                copy_file(source_fs, info.path, target_fs, path)

    patches.provide(fs, _copy_files=copy_file, _copy_files_selector=copy_folder)
    # Arrow makes instances in native code, so a subclass would not be used; and the class refuses `setattr`.
    gc.get_referents(vars(local))[0].update(
        get_file_info=get_file_info,
        create_dir=_create_dir,
        delete_dir=lambda _, path: shutil.rmtree(path),
        delete_dir_contents=_delete_dir_contents,
        delete_file=lambda _, path: os.unlink(path),
        move=lambda _, src, dest: os.replace(src, dest),
        copy_file=lambda self, src, dest: copy_file(self, src, self, dest),
        open_input_file=redirected(local.open_input_file, 1, "path", to_read),
        open_input_stream=redirected(local.open_input_stream, 1, "path", to_read),
        open_output_stream=redirected(local.open_output_stream, 1, "path", to_replace),
        open_append_stream=redirected(local.open_append_stream, 1, "path", to_update),
    )
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(local))
