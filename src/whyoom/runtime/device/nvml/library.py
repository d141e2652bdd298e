"""Stands in for libnvidia-ml, for callers that use ctypes. Results go to the caller's own structures."""

import ctypes
import re
from collections.abc import Callable
from typing import Any

from whyoom.runtime.device.nvml.identity import CUDA_VERSION, DRIVER_VERSION, bus_id
from whyoom.runtime.process import ledger, session

_SUCCESS, _INVALID_ARGUMENT, _NOT_SUPPORTED, _NOT_FOUND, _INSUFFICIENT_SIZE = 0, 2, 3, 6, 7


class Library:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        if not name.startswith("nvml"):
            raise AttributeError(name)
        if name == "nvmlErrorString":
            return lambda code: b"Not available on a simulated card"
        answer: Callable[..., Any] = _ANSWERS.get(re.sub(r"^nvml|_v\d$", "", name), lambda *_: _NOT_SUPPORTED)
        return lambda *arguments: answer(*arguments) or _SUCCESS


def _target(pointer: Any) -> Any:
    """What `byref` or `pointer` was given."""
    return pointer._obj if hasattr(pointer, "_obj") else getattr(pointer, "contents", pointer)


def _put(pointer: Any, value: object) -> None:
    _target(pointer).value = value.encode() if isinstance(value, str) else value


def _fill(pointer: Any, **fields: object) -> None:
    for name, value in fields.items():
        setattr(_target(pointer), name, value)


def _number(handle: Any) -> int:
    """A handle is the card's number plus one, since it may not be null."""
    return (ctypes.cast(handle, ctypes.c_void_p).value or 0) - 1


def _handle_by(key: Callable[[int], object], missing: int) -> Callable[[Any, Any], int]:
    def find(wanted: Any, handle: Any) -> int:
        for number in range(len(session.settings.cards)):
            if key(number) == getattr(wanted, "value", wanted):
                ctypes.cast(handle, ctypes.POINTER(ctypes.c_void_p))[0] = number + 1
                return _SUCCESS
        return missing

    return find


def _fact(about: Callable[[int], object]) -> Callable[..., None]:
    return lambda handle, result, *_: _put(result, about(_number(handle)))


def _memory(handle: Any, result: Any) -> None:
    total, used = session.settings.cards[_number(handle)].capacity, ledger.used(_number(handle))
    _fill(result, total=total, used=used, free=total - used)


def _capability(handle: Any, *results: Any) -> None:
    for result, value in zip(results, session.settings.cards[_number(handle)].capability, strict=True):
        _put(result, value)


def _processes(handle: Any, count: Any, rows: Any) -> int:
    holders, room = ledger.holders(_number(handle)), _target(count).value
    _put(count, len(holders))
    if len(holders) > room:
        return _INSUFFICIENT_SIZE
    for row, (pid, size) in enumerate(holders.items()):
        rows[row].pid, rows[row].usedGpuMemory = pid, size
    return _SUCCESS


def _zero(*arguments: Any) -> None:
    _put(arguments[-1], 0)


_ANSWERS: dict[str, Callable[..., int | None]] = {
    **dict.fromkeys(("Init", "InitWithFlags", "Shutdown"), lambda *_: None),
    "SystemGetDriverVersion": lambda result, _: _put(result, DRIVER_VERSION),
    "SystemGetCudaDriverVersion": lambda result: _put(result, CUDA_VERSION[0] * 1000 + CUDA_VERSION[1] * 10),
    "DeviceGetCount": lambda result: _put(result, len(session.settings.cards)),
    "DeviceGetHandleByIndex": _handle_by(lambda number: number, _INVALID_ARGUMENT),
    "DeviceGetHandleByUUID": _handle_by(lambda number: f"GPU-{ledger.uuid(number)}".encode(), _NOT_FOUND),
    "DeviceGetHandleByPciBusId": _handle_by(lambda number: bus_id(number).encode(), _NOT_FOUND),
    "DeviceGetIndex": _fact(lambda number: number),
    "DeviceGetMinorNumber": _fact(lambda number: number),
    "DeviceGetName": _fact(lambda number: session.settings.cards[number].name),
    "DeviceGetUUID": _fact(lambda number: f"GPU-{ledger.uuid(number)}"),
    "DeviceGetPciInfo": lambda handle, out: _fill(out, busId=bus_id(_number(handle)).encode(), bus=_number(handle)),
    "DeviceGetMemoryInfo": _memory,
    "DeviceGetCudaComputeCapability": _capability,
    "DeviceGetComputeRunningProcesses": _processes,
    "DeviceGetGraphicsRunningProcesses": lambda handle, count, rows: _put(count, 0),
    "DeviceGetUtilizationRates": lambda handle, result: _fill(result, gpu=0, memory=0),
    # Loggers read these without expecting a refusal.
    **dict.fromkeys(("DeviceGetTemperature", "DeviceGetPowerUsage", "DeviceGetFanSpeed", "DeviceGetClockInfo"), _zero),
}
