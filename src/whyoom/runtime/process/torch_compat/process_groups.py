"""The insides of `torch.distributed`."""

import importlib
import inspect
from collections.abc import Callable
from typing import Any

import torch

from whyoom.core import versions
from whyoom.runtime.process import patches
from whyoom.runtime.process.torch_compat.operators import C

_NAMES_REDUCTIONS = "2.11"  # known to

c10d: Any = getattr(torch.distributed, "distributed_c10d", None)


_asked: list[str] = []  # the reduction that Python last chose


def reduction(boxed: Any) -> str:
    """The name of the one that a collective's kernel was given: "SUM"."""
    if hasattr(boxed, "op"):
        return str(C._distributed_c10d.ReduceOp.RedOpType(boxed.op()).name)
    return _asked.pop() if _asked else "SUM"  # which is what C++ asks for


def remember_reductions() -> None:
    """Older versions give a kernel no way to read it."""

    def remembering(field: property) -> property:
        def choose(options: Any, op: Any) -> None:
            _asked[:] = [getattr(op, "op", op).name]
            field.__set__(options, op)

        return property(field.__get__, choose)

    if not versions.is_supported(str(torch.__version__), _NAMES_REDUCTIONS):
        for kind in ("Allreduce", "AllreduceCoalesced", "Reduce", "ReduceScatter"):
            options = getattr(C._distributed_c10d, f"{kind}Options")
            patches.replace(options, "reduceOp", remembering(options.reduceOp))


def make_fake(made_for_nccl: Callable[[str], None]) -> None:
    """From now on each group is a fake one that goes by the backend asked for. `made_for_nccl` gets a group's name."""

    @patches.around(c10d, "_new_process_group_helper")
    def new_group(
        real: Callable[..., Any], size: int, rank: int, ranks: Any, backend: Any, *args: Any, **kwargs: Any
    ) -> Any:
        importlib.import_module("torch.testing._internal.distributed.fake_pg")  # which registers the backend
        given = inspect.signature(real).bind(size, rank, ranks, "fake", *args, **kwargs).arguments
        group, store = real(**{name: None if name.endswith("_options") else value for name, value in given.items()})
        if group in c10d._world.pg_map:
            c10d._world.pg_map[group] = backend, c10d._world.pg_map[group][1]
            c10d._world.pg_backend_config[group] = str(c10d.BackendConfig(backend))
            if "nccl" in c10d._world.pg_backend_config[group]:
                made_for_nccl(given["group_name"])
        return group, store
