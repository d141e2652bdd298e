"""Tells the guard when one of the few clients that download is at work.

Such a client may reach any host, and the files that it writes outlive the run.
"""

import _thread
import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from whyoom.runtime.process import patches, session

_FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE


def install() -> None:
    patches.on_import("urllib.request", "urlretrieve", _retrieve)
    patches.on_import("torch.hub", "download_url_to_file", _to_file)
    patches.on_import("torch.hub", "_get_cache_or_reload", _to_result)
    patches.on_import("torchvision.datasets.utils", "download_url", _to_folder)
    patches.on_import("datasets.utils.file_utils", "get_from_cache", _to_result)


@contextlib.contextmanager
def reaching_out() -> Iterator[None]:
    """This thread's connections are a download's meanwhile."""
    mark = os.path.join(session.settings.guard_file("downloading"), str(_thread.get_native_id()))
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(FileExistsError):  # one client may call another
            os.mkdir(mark)
            stack.callback(os.rmdir, mark)
        yield


@contextlib.contextmanager
def downloading() -> Iterator[list[Any]]:
    """Add to the list the files and folders that it goes to. What is written there meanwhile is kept."""
    places: list[Any] = []
    began = _next_tick()
    try:
        with reaching_out():
            yield places
    finally:
        paths = [os.path.realpath(os.path.expanduser(place)) for place in places]
        _add("downloads", json.dumps([paths, began, _next_tick()]))


def add_source(url: str) -> None:
    """A mirror that the job itself chose."""
    _add("sources", url)


def _add(name: str, line: str) -> None:
    with open(session.settings.guard_file(name), "a") as file:
        file.write(line + "\n")


def _next_tick() -> int:
    """Files written before this returns have an earlier time than it gives, and no later ones do."""
    now = time.time_ns()
    while (tick := time.clock_gettime_ns(_FILE_CLOCK)) <= now:
        os.sched_yield()
    return tick


def _retrieve(
    real: Callable[..., Any], url: Any, filename: Any = None, reporthook: Any = None, data: Any = None
) -> Any:
    if data is not None or not str(url).startswith(("http", "ftp")):  # a POST, or a copy of a local file
        return real(url, filename, reporthook, data)
    with downloading() as places:
        places += [filename] if filename else []
        return real(url, filename, reporthook)


def _to_file(real: Callable[..., Any], url: Any, dst: Any, *arguments: Any, **options: Any) -> Any:
    with downloading() as places:
        real(url, dst, *arguments, **options)
        places += [dst] * (not str(url).startswith("file:"))


def _to_folder(real: Callable[..., Any], url: str, root: Any, filename: Any = None, *more: Any, **options: Any) -> Any:
    with downloading() as places:
        real(url, root, filename, *more, **options)
        places.append(os.path.join(root, filename or os.path.basename(url)))


def _to_result(real: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    with downloading() as places:
        places.append(path := real(*arguments, **options))
        return path
