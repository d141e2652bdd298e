"""What code other than PyTorch's does with a card: its own allocations, its kernels' stacks, and unknown calls."""

import ctypes
import os
import re
from collections import Counter

from whyoom.core.catalog import stacks as stack_costs
from whyoom.runtime.device import cards, library
from whyoom.runtime.observe.extensions import stacks
from whyoom.runtime.process import frames, session

_RECORD = "`whyoom record` measures the job on a real GPU."
_HARMLESS = re.compile(r"Error|Version|Property|Desc|Layout|Preference|^cupti|^nvtx")  # these carry on without a driver
_TOOLS = re.compile(r"lib(cupti|nvrtc|nvJitLink|nvvm|nvperf)")  # compilers and profilers, which only look for one

_managed: Counter[int] = Counter()
_launched_at: dict[int, str | None] = {}


def note_launch(function: int) -> None:
    """The log may be read only at a later line."""
    _launched_at[function] = frames.caller()


def hear(kind: int, index: int, first: int, second: int) -> None:
    if kind == library.OUTSIDE:
        device = cards.device(index)
        device.hold("other", device.outside.get("other", 0) + first, 0, "cudaMalloc")
    elif kind == library.MANAGED:
        _managed[index] += first
        if first > 0:
            text = "Managed memory moves between the card and the host as needed, and is not counted."
            session.doubt("managed-memory", text, bound=_managed[index], next=_RECORD)
    elif kind == library.LAUNCHED:
        _charge_stack(cards.device(index), first)
    elif first:
        _doubt(f"CUDA's {ctypes.string_at(first).decode()} is not simulated")
    else:
        _doubt_caller(*library.symbol_at(second))


def _charge_stack(device: cards.Device, function: int) -> None:
    """A context has one area for stacks, which grows at the launch that needs more."""
    path, _ = library.symbol_at(function)
    if symbol := library.native.whyoom_kernel_name(ctypes.c_int64(function)):
        stack = stacks.launched(os.path.realpath(path), symbol.decode(), device.number, _launched_at.get(function))
        if (size := stack_costs.growth(stack, device.card)) > device.outside.get("kernel-stack", 0):
            device.hold("kernel-stack", size, 0)


def _doubt_caller(path: str, function: str) -> None:
    file = os.path.basename(path)
    if not re.match(r"cu[a-z]*[A-Z]|nccl|npp|nvjpeg", function):
        if not _TOOLS.match(file):
            _doubt(f"{file or 'A library'} has a copy of the CUDA runtime built in, which cannot be simulated")
    elif not _HARMLESS.search(function):
        _doubt(f"{function} in {file} is not simulated")


def _doubt(what: str) -> None:
    session.doubt("unknown-call", f"{what}, so its memory was not seen.", where=frames.caller(), next=_RECORD)
