"""Private pools, as CUDA graphs have. In the capture, each is a stream with a number below zero."""

from bisect import bisect_right

from whyoom.core.capture.events import PoolReleased
from whyoom.runtime.device.library import state
from whyoom.runtime.process import session
from whyoom.runtime.process.torch_compat import allocator

in_use = False  # asking which pool an address belongs to is slow, and most jobs have none

_Pool = tuple[int, ...]
_ORDINARY = (0, 0)
_segments: list[tuple[int, int, _Pool]] = []
_streams: dict[_Pool, dict[int, int]] = {}  # for each pool, its numbers by real stream
_last = 0


def begin(*_: object) -> None:
    global in_use
    in_use = True
    state.captures = state.captures or 1  # which tells the library of it


def stream_of(address: int, stream: int) -> int:
    global _last
    if (pool := _pool_at(address)) is None:
        _segments[:] = sorted(allocator.segments())
        pool = _pool_at(address)
    if pool is None or pool == _ORDINARY:
        return stream
    streams = _streams.setdefault(pool, {})
    if stream not in streams:
        streams[stream] = _last = _last - 1
    return streams[stream]


def released(address: int) -> None:
    """The allocator gives back a private pool's memory only once its owner is gone."""
    out = session.writer()
    for stream in _streams.pop(_pool_at(address) or _ORDINARY, {}).values():
        out.write(PoolReleased(out.now(), stream))


def _pool_at(address: int) -> _Pool | None:
    index = bisect_right(_segments, (address + 1,)) - 1
    return _segments[index][2] if index >= 0 and address < _segments[index][0] + _segments[index][1] else None
