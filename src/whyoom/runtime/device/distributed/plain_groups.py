"""Process groups written in Python, for a torch before 2.4, where an operator's kernel cannot return a `Work`."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from whyoom.runtime.device.distributed import collectives, nccl
from whyoom.runtime.process import session
from whyoom.runtime.process.torch_compat.operators import C
from whyoom.runtime.process.torch_compat.process_groups import c10d

# Each method's operator, and how many of its arguments are tensors.
_METHODS = {
    "allreduce": ("allreduce_", 1), "reduce": ("reduce_", 1), "broadcast": ("broadcast_", 1),
    "allgather": ("allgather_", 2), "_allgather_base": ("_allgather_base_", 2), "gather": ("gather_", 2),
    "scatter": ("scatter_", 2), "reduce_scatter": ("reduce_scatter_", 2), "alltoall": ("alltoall_", 2),
    "_reduce_scatter_base": ("_reduce_scatter_base_", 2), "alltoall_base": ("alltoall_base_", 2),
    "send": ("send", 1), "recv": ("recv_", 1),
}  # fmt: skip


class _Group(C._distributed_c10d.ProcessGroup):  # type: ignore[misc]
    group_name = asked_for = ""

    def __init__(self, store: Any, rank: int, size: int, timeout: Any) -> None:
        super().__init__(rank, size)
        self._gloo = None if session.settings.world else c10d.ProcessGroupNCCL(store, rank, size)

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cuda" if self.asked_for == "nccl" else "cpu")]

    def _get_backend(self, _: Any) -> Any:
        return self._gloo

    def _has_hooks(self) -> bool:
        return False

    def getBackendName(self) -> str:
        return self.asked_for

    def barrier(self, opts: Any = None) -> Any:
        flag = torch.empty(0, device=self._device_types[0])
        return collectives.kernels()["barrier"](flag, self, getattr(opts, "device_ids", []))

    def _call(self, name: str, count: int, *args: Any, opts: Any = None) -> Any:
        tensors, rest = args[:count], [each for each in args[count:] if type(each) in (int, list)]
        root = getattr(opts or args[-1], "rootRank", None)
        given = rest or ([None, root] if name == "reduce_" else [root])  # a reduction is known from its options
        result = collectives.kernels()[name](*tensors, self, *given)
        return result[-1] if type(result) is tuple else result


for _method, _operator in _METHODS.items():
    setattr(_Group, _method, functools.partialmethod(_Group._call, *_operator))
c10d.Backend.register_backend("whyoom", _Group, devices=["cpu", "cuda"])


def create(real: Callable[..., Any], size: int, rank: int, ranks: Any, backend: Any, *args: Any, **kwargs: Any) -> Any:
    group, store = real(size, rank, ranks, "whyoom", *args, **kwargs)
    if isinstance(group, _Group):
        group.group_name, group.asked_for = c10d._world.pg_names[group], "gloo" if backend == "gloo" else "nccl"
        c10d._world.pg_map[group] = backend, store
        if group.asked_for == "nccl":
            nccl.serve(group.group_name)
    return group, store
