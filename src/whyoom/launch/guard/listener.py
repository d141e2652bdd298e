"""Beside the overlay mount: the kernel shows us each call that reaches out, and waits for our answer."""

import contextlib
import ctypes
import errno
import os
import select
import struct

from whyoom.launch.guard import kernel
from whyoom.launch.guard.addresses import socket_path
from whyoom.launch.guard.calls import HERE, WRITING, Call
from whyoom.launch.guard.reach import Reach

_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_REQUEST = struct.Struct("=QII iIQ 6Q")
_OWN_NAMES = ("/proc/self/", "/proc/thread-self/", "/dev/fd/", "/dev/std")  # which would mean ours here


def serve(descriptor: int, reach: Reach) -> None:
    """Until the job's last process has gone."""
    waiting = select.poll()
    waiting.register(descriptor, select.POLLIN)
    while waiting.poll()[0][1] & select.POLLIN:
        with contextlib.suppress(OSError):  # the caller was killed
            request = ctypes.create_string_buffer(_REQUEST.size)
            kernel.call("ioctl", descriptor, _RECEIVE, request)
            identity, thread, _, number, _, _, *arguments = _REQUEST.unpack(request.raw)
            error = 0
            try:
                _check(Call(thread, number, arguments), reach)
            except Exception as failure:  # every call must get an answer
                error = getattr(failure, "errno", None) or errno.EINVAL
            kernel.call("ioctl", descriptor, _SEND, struct.pack("=QqiI", identity, 0, -error, not error))


def _check(call: Call, reach: Reach) -> None:
    if call.kind.action == "open":
        path = os.path.join(*call.path(call.kind.paths[0]))
        only_reads = not call.flags & WRITING and (os.path.isfile(path) or not os.path.exists(path))
        if not (only_reads or path.startswith(_OWN_NAMES)):
            reach.open(call, os.path.realpath(path))
    elif (name := socket_path(call)) is None:
        reach.send(call)
    else:
        path = os.path.realpath(os.path.join(call.opened(HERE), name))
        if call.name != "bind":
            reach.connect(call, path)
        elif not os.path.lexists(f"/proc/{call.thread}/root{path}"):
            reach.bound.add(path)
