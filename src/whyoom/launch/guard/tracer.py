"""Follows every process of the job with ptrace, so that a stopped call can be answered, or given other arguments."""

import contextlib
import ctypes
import errno
import os
import signal
from collections.abc import Callable

from whyoom.launch.guard import kernel
from whyoom.launch.guard.calls import IS_X86, Call

_CONTINUE, _TO_EXIT, _GET, _SET, _SEIZE, _LISTEN = 7, 24, 0x4204, 0x4205, 0x4206, 0x4208
_OPTIONS = 0x9F | 1 << 20  # follow threads, forks, execs and the filter; the job dies with its tracer
_AT_FILTER, _AT_STOP = 7, 128
_AT_EXIT = signal.SIGTRAP | 0x80
_ALL_THREADS = 0x40000000
_GENERAL, _ARM_CALL = 1, 0x404  # sets of registers
_RED_ZONE = 128  # below the stack pointer, and still the program's
# Places among the registers.
_COUNT, _NUMBER, _RESULT, _STACK = (27, 15, 10, 19) if IS_X86 else (34, 8, 0, 31)
_ARGUMENTS = (14, 13, 12, 7, 9, 8) if IS_X86 else (0, 1, 2, 3, 4, 5)

_registers = (ctypes.c_ulong * _COUNT)()
_vector = (ctypes.c_ulong * 2)(ctypes.addressof(_registers), ctypes.sizeof(_registers))
_VECTOR = ctypes.addressof(_vector)


class Traced(Call):
    """Unless one of its methods is called, it runs as it is."""

    def __init__(self, thread: int) -> None:
        self.registers = _read(thread)
        super().__init__(thread, self.registers[_NUMBER], [self.registers[place] for place in _ARGUMENTS])
        self.changed: dict[int, int] = {}  # arguments
        self.other: int | None = None  # the number of the call that runs in its place; -1 for none
        self.result: int | None = None
        self.on_success: Callable[[], None] | None = None
        self._free = self.registers[_STACK] - _RED_ZONE

    def place(self, data: bytes) -> int:
        """In the thread's memory, for as long as the call lasts."""
        self._free = (self._free - len(data)) & -8
        kernel.write_memory(self.thread, self._free, data)
        return self._free

    def point(self, index: int, data: bytes) -> None:
        self.changed[index] = self.place(data)

    def answer(self, result: int, *, running: int = -1) -> None:
        self.result, self.other = result, running


def attach(process: int) -> None:
    kernel.call("ptrace", _SEIZE, process, 0, _OPTIONS)


def serve(handle: Callable[[Traced], None]) -> None:
    """Until the job's last process has gone. An OSError from `handle` is the call's."""
    running: dict[int, Traced] = {}
    while True:
        try:
            thread, status = os.waitpid(-1, _ALL_THREADS)
        except ChildProcessError:
            return
        number, event, call = status >> 8 & 0xFF, status >> 16, running.pop(thread, None)
        resume, passed_on = _CONTINUE, 0
        if not os.WIFSTOPPED(status):
            continue
        with contextlib.suppress(OSError):  # the thread was killed meanwhile
            if event == _AT_FILTER:
                if call := _enter(thread, handle):
                    running[thread], resume = call, _TO_EXIT
            elif number == _AT_EXIT and call:
                _leave(call)
            elif event == _AT_STOP and number != signal.SIGTRAP:  # as by Ctrl-Z
                resume = _LISTEN
            elif not event and number != _AT_EXIT:
                passed_on = number
        kernel.ptrace(resume, thread, 0, passed_on)


def _enter(thread: int, handle: Callable[[Traced], None]) -> Traced | None:
    """The call, if there is more to do when it returns."""
    call = Traced(thread)
    try:
        handle(call)
    except Exception as failure:
        call.answer(-(getattr(failure, "errno", None) or errno.EINVAL))
    if call.other == -1:
        _set_number(thread, -1)
        _registers[_RESULT] = call.result or 0
        _write(thread)
        return None
    if call.changed:
        if call.other is not None:
            _set_number(thread, call.other)
        for index, value in call.changed.items():
            _registers[_ARGUMENTS[index]] = value
        _write(thread)
    return call if call.changed or call.on_success else None


def _leave(call: Traced) -> None:
    """Programs count on finding their arguments in the registers again."""
    result = _read(call.thread)[_RESULT]
    for index in call.changed:
        _registers[_ARGUMENTS[index]] = call.arguments[index]
    _registers[_RESULT] = result if call.result is None else call.result
    _write(call.thread)
    if call.on_success and result == 0:
        call.on_success()


def _read(thread: int) -> list[int]:
    if kernel.ptrace(_GET, thread, _GENERAL, _VECTOR) < 0:
        raise kernel.error(errno.ESRCH)
    return _registers[:]


def _write(thread: int) -> None:
    kernel.call("ptrace", _SET, thread, _GENERAL, _VECTOR)


def _set_number(thread: int, number: int) -> None:
    if IS_X86:
        _registers[_NUMBER] = number
    else:
        value = ctypes.c_int(number)
        kernel.call("ptrace", _SET, thread, _ARM_CALL, (ctypes.c_ulong * 2)(ctypes.addressof(value), 4))
