"""Uncaught exceptions: noted in the capture, and printed as they would be without whyoom."""

import errno
import os
import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any

from whyoom import core
from whyoom.core import dismissals
from whyoom.runtime.process import patches, session, stages, uploads

_PACKAGE = core.PACKAGE + os.sep
_NOTEBOOK = os.path.join(os.path.dirname(__file__), "notebook.py")
_IPYTHON = os.path.join("IPython", "core", "interactiveshell.py")
_OVERLAY_REFUSES = (errno.EROFS, errno.EOVERFLOW, errno.EBUSY)
_MESSAGE_LIMIT = 2000
_PARENT_HUNG_UP = (EOFError, BrokenPipeError, ConnectionResetError)  # how many workers learn that the job is over

_print_exception = sys.excepthook
_recorded: BaseException | None = None


def install() -> None:
    # Hooks that the script sets usually end by calling one of these two, and some test that they are the same.
    patches.provide(sys, excepthook=_excepthook, __excepthook__=_excepthook)
    patches.on_import("threading", "excepthook", _thread_failed)
    patches.on_import("multiprocessing.process", "BaseProcess._bootstrap", _watch_worker)
    patches.on_import("multiprocessing.popen_fork", "Popen.poll", _watch_for_signals)
    patches.on_import("multiprocessing.popen_forkserver", "Popen.poll", _watch_for_signals)


def record_if_missed() -> None:
    """Call at exit: the script's own excepthook may have taken the place of ours."""
    if sys.excepthook is not _excepthook and (error := getattr(sys, "last_value", None)):
        record(error)


def _excepthook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    if error is getattr(sys, "last_value", None):  # otherwise the script is only printing something that it caught
        record(error)
    _hide_our_frames(error)
    if "IPython" in sys.modules:  # Python's own hook looks for lines only in files, and a notebook's are in none
        from traceback import print_exception

        print_exception(kind, error, _without_our_frames(traceback))
    else:
        _print_exception(kind, error, _without_our_frames(traceback))


def _thread_failed(print_failure: Callable[[Any], None], failure: Any) -> None:
    _hide_our_frames(failure.exc_value)
    traceback = _without_our_frames(failure.exc_traceback)
    print_failure(
        sys.modules["threading"].ExceptHookArgs((failure.exc_type, failure.exc_value, traceback, failure.thread))
    )


def _watch_worker(bootstrap: Callable[..., Any], process: Any, *arguments: Any, **options: Any) -> Any:
    """multiprocessing prints a worker's exception itself, without any hook."""
    run = process.run

    def watched_run() -> None:
        try:
            run()
        except Exception as error:
            record(error)
            if not isinstance(error, _PARENT_HUNG_UP) and not _used_the_gpu() and not session.is_stopping():
                _doubt_lost(os.getpid(), f"crashed with {type(error).__name__}")
            _hide_our_frames(error)
            raise

    process.run = watched_run
    return bootstrap(process, *arguments, **options)


def _doubt_lost(pid: int, how: str = "was killed") -> None:
    session.doubt("lost-worker", dismissals.lost(pid, how), next=dismissals.WHAT_SETTLES)


def _used_the_gpu() -> bool:
    """The analysis reports such a process's crash in full."""
    return bool(getattr(sys.modules.get("torch.cuda"), "_initialized", False))


def _watch_for_signals(poll: Callable[..., Any], worker: Any, *arguments: Any) -> Any:
    """A worker that is killed before it reaches the GPU leaves no trace but its exit status."""
    known, status = worker.returncode, poll(worker, *arguments)
    killed = known is None and status is not None and status < 0
    if killed and not dismissals.was_dismissed(session.settings, worker.pid) and not session.is_stopping():
        _doubt_lost(worker.pid)
    return status


def record(error: BaseException) -> None:
    global _recorded
    # What fails while the job is being ended says nothing about the script.
    if error is _recorded or isinstance(error, KeyboardInterrupt) or session.is_stopping():
        return
    _recorded = error
    from whyoom.core.capture.events import Crashed
    from whyoom.runtime.process.frames import user_where

    where = user_where(error.__traceback__) if error.__traceback__ else None
    if where is None and isinstance(error, SyntaxError) and error.filename:
        where = f"{error.filename}:{error.lineno}"
    try:
        message = str(error)[:_MESSAGE_LIMIT]
    except Exception:
        message = ""
    session.write(Crashed, type(error).__name__, message, where)
    uploads.own_up(error)
    session.flush()
    if (
        isinstance(error, OSError)
        and error.errno in _OVERLAY_REFUSES
        and os.path.isdir(f"{session.settings.folder}/layers")
    ):
        session.note(f"The guard may be what refused a change to {error.filename}. WHYOOM_GUARD=ptrace tries another.")
    if not _used_the_gpu():
        stages.failed(f"crashed with {type(error).__name__}", where)


def _hide_our_frames(error: BaseException | None) -> None:
    pending, seen = [error], set()
    while pending:
        error = pending.pop()
        if isinstance(error, BaseException) and id(error) not in seen:
            seen.add(id(error))
            BaseException.with_traceback(error, _without_our_frames(error.__traceback__))
            pending += [error.__cause__, error.__context__]
            if isinstance(members := getattr(error, "exceptions", None), tuple):  # an exception group
                pending += members


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    if os.environ.get("WHYOOM_DEBUG"):
        return traceback
    kept: list[TracebackType] = []
    while traceback is not None:
        file = traceback.tb_frame.f_code.co_filename
        if file == _NOTEBOOK:
            kept.clear()
        elif not file.startswith(_PACKAGE) and not file.endswith(_IPYTHON):
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback
