"""What each process holds on each card right now, for a running script's counters and for the recorder.

It is one small file of rows. A process keeps a lock on its rows, and the system drops that lock however the process
ends, so a row without a lock counts for nothing. The report does not use the ledger: it replays the capture.
"""

import contextlib
import fcntl
import functools
import os
import struct
from _thread import RLock
from itertools import count

from whyoom.runtime.process import session

_ROW = struct.Struct("qqq")  # pid, card, bytes

_mine: dict[int, int] = {}  # by card, the offset of this process's row
_guard = RLock()  # the system's locks belong to the process, so its threads take turns


def publish(card: int, size: int) -> None:
    with _guard, contextlib.suppress(OSError):  # a daemon may have closed every descriptor
        if card not in _mine:
            _mine[card] = next(
                at for at in count(0, _ROW.size) if at not in _mine.values() and _lock(at, fcntl.LOCK_EX)
            )
        os.pwrite(_file(), _ROW.pack(os.getpid(), card, size), _mine[card])


def holders(card: int) -> dict[int, int]:
    """By pid, the bytes of each living process that has a context on the card, this one included."""
    found = {}
    with _guard, contextlib.suppress(OSError):
        rows = os.pread(_file(), os.fstat(_file()).st_size // _ROW.size * _ROW.size, 0)
        for row, (pid, number, size) in enumerate(_ROW.iter_unpack(rows)):
            if pid and number == card and _is_held(row * _ROW.size):
                found[pid] = size
    return found


def held_by_others(card: int) -> int:
    return sum(size for pid, size in holders(card).items() if pid != os.getpid())


def used(card: int) -> int:
    """What nvidia-smi would show. A job that carries on past a failure still cannot show more than the card has."""
    known = session.settings.cards[card]
    return min(known.in_use + sum(holders(card).values()), known.capacity)


def uuid(card: int) -> str:
    return f"00000000-0000-0000-0000-{card:012x}"


def leave() -> None:
    """For a process that goes on after its part in a run, and may join another."""
    with _guard, contextlib.suppress(OSError):
        if _file.cache_info().currsize:
            os.close(_file())
    _file.cache_clear()
    _mine.clear()


def _is_held(offset: int) -> bool:
    if offset in _mine.values() or not _lock(offset, fcntl.LOCK_SH):
        return True
    _lock(offset, fcntl.LOCK_UN)
    return False


def _lock(offset: int, kind: int) -> bool:
    try:
        fcntl.lockf(_file(), kind if kind == fcntl.LOCK_UN else kind | fcntl.LOCK_NB, _ROW.size, offset)
    except (BlockingIOError, PermissionError):
        return False
    return True


@functools.cache  # kept open: closing it drops the locks
def _file() -> int:
    return os.open(os.path.join(session.settings.folder, "ledger"), os.O_RDWR | os.O_CREAT, 0o600)


def _forget_parent() -> None:
    global _guard
    _guard = RLock()
    _mine.clear()


os.register_at_fork(after_in_child=_forget_parent)
