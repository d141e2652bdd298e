"""Stands in for NCCL: a backend of that name, and the buffers that each communicator takes outside the allocator."""

import datetime
import types
from typing import Any

import torch

from whyoom.core.catalog import overheads
from whyoom.core.units import format_size
from whyoom.runtime.device import meter
from whyoom.runtime.process import patches, session
from whyoom.runtime.process.patches import ignore, provide
from whyoom.runtime.process.torch_compat.operators import C, cuda

VERSION = (2, 28, 9)

_backends: dict[str, Any] = {}  # by group name; C++ keeps only the compiled half of each alive
_buffers: dict[tuple[str, int], int] = {}  # by group name and device


def install() -> None:
    provide(cuda.nccl, version=lambda: VERSION)
    c10d: Any = torch.distributed.distributed_c10d
    backend = _backend_class()
    for module in (c10d, torch.distributed, C._distributed_c10d):
        later = filter(vars(module).__contains__, ("ProcessGroupNCCL2", "ProcessGroupNCCLLazy"))  # in torch 2.16
        provide(module, **dict.fromkeys(("ProcessGroupNCCL", *later), backend))
    provide(c10d, _NCCL_AVAILABLE=True, default_pg_nccl_timeout=datetime.timedelta(minutes=10))
    for name in ("_unregister_process_group", "_unregister_all_process_groups"):
        if hasattr(c10d, name):
            patches.around(c10d, name)(_unregister)


def serve(group_name: str, backend: Any = None) -> None:
    _backends[group_name] = backend


def serves(group_name: str) -> bool:
    return group_name in _backends


def connect(name: str, index: int, ranks: int, *, all_pairs: bool = False) -> None:
    """A communicator is made at a group's first collective on a device. --overhead covers all such memory."""
    if (name, index) not in _buffers:
        _buffers[name, index] = 0
        cuda.synchronize(index)  # it creates the context
    size = overheads.communicator(session.settings.cards[0], ranks, all_pairs=all_pairs)
    if session.settings.context_uncertainty and size > _buffers[name, index]:
        _buffers[name, index] = size
        session.note(
            f"NCCL's buffers are an estimate ({format_size(size)} on each card for a group"
            f"{' that makes an all-to-all' * all_pairs}), and vary widely with how the cards are linked. "
            "--overhead replaces it, along with the context."
        )
        _charge(index)


def connect_all_pairs(name: str, index: int, ranks: int) -> None:
    if (name, index) in _buffers:
        connect(name, index, ranks, all_pairs=True)


def device_in_use(name: str) -> int | None:
    return next((index for group, index in _buffers if group == name), None)


def _unregister(real: Any, *name: str) -> None:
    """One group, or all of them."""
    for each in name or list(_backends):
        _disconnect(each)
    real(*name)


def _disconnect(name: str) -> None:
    _backends.pop(name, None)
    for key in [key for key in _buffers if key[0] == name]:
        if _buffers.pop(key):
            _charge(key[1])


def _charge(index: int) -> None:
    total = sum(size for (_, device), size in _buffers.items() if device == index)
    meter.hold(index, "nccl", total, uncertainty=total)


class _Config(types.SimpleNamespace):
    """NCCL's tuning, which has no effect here."""


class _Options:
    def __init__(self, is_high_priority_stream: bool = False) -> None:
        self.is_high_priority_stream = is_high_priority_stream
        self.config = _Config()
        self.group_name = ""
        self.global_ranks_in_group: list[int] = []
        self._timeout = datetime.timedelta(minutes=10)


def _backend_class() -> type:
    gloo = C._distributed_c10d.ProcessGroupGloo

    class ProcessGroupNCCL(gloo):  # type: ignore[misc, valid-type]
        Options, NCCLConfig = _Options, _Config
        supports_splitting = True  # which is also how PyTorch decides to connect early
        perform_nocolor_split = _shutdown = ignore

        def __init__(self, store: Any, rank: int, size: int, options: _Options | None = None, *_: Any) -> None:
            given, own = options or _Options(), gloo._Options()
            own._devices, own._timeout = [gloo.create_device(hostname="127.0.0.1")], given._timeout
            if hasattr(own, "group_name"):
                own.group_name, own.global_ranks_in_group = given.group_name, given.global_ranks_in_group
            super().__init__(store, rank, size, own)
            self._group_name = given.group_name
            serve(given.group_name, self)

        def name(self) -> str:
            return "nccl"

        def split(self, store: Any, ranks: list[int], options: _Options) -> "ProcessGroupNCCL":
            return ProcessGroupNCCL(store, ranks.index(self.rank()), len(ranks), options)

        def eager_connect_single_device(self, device: torch.device) -> None:
            connect(self._group_name, device.index, self.size())

    return ProcessGroupNCCL
