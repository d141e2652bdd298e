"""The insides of `torch.distributed`."""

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


def has_boxes() -> bool:
    """From torch 2.4, in which a kernel in Python can open a group and return a `Work`."""
    return hasattr(C._distributed_c10d.Work, "boxed")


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
        import torch.testing._internal.distributed.fake_pg  # noqa: F401  # which registers the backend

        given = inspect.signature(real).bind(size, rank, ranks, "fake", *args, **kwargs).arguments
        group, store = real(**{name: None if name.endswith("_options") else value for name, value in given.items()})
        if group in c10d._world.pg_map:
            c10d._world.pg_map[group] = backend, c10d._world.pg_map[group][1]
            c10d._world.pg_backend_config[group] = str(c10d.BackendConfig(backend))
            if "nccl" in c10d._world.pg_backend_config[group]:
                made_for_nccl(given["group_name"])
        return group, store

    # A fake group serves every device, and pickled objects would then pass NCCL and the card by.
    group_class = C._distributed_c10d.ProcessGroup
    served = group_class._device_types

    def asked_for(group: Any) -> list[torch.device]:
        config = c10d._world.pg_backend_config.get(group)
        return [each for each in served.__get__(group) if config is None or f"{each.type}:" in config]

    patches.replace(group_class, "_device_types", property(asked_for))


def allow_partial_checkpoints() -> None:
    """The shards of a checkpoint must cover each tensor, and those of the ranks that are not run never come."""

    def validate(real: Callable[..., Any], _plans: Any, metadata: Any) -> Any:
        return real([], type(metadata)({}))  # what this version says of a sound plan

    patches.on_import("torch.distributed.checkpoint.default_planner", "_validate_global_plan", validate)

    def write_all(real: Callable[..., Any], plans: list[Any], *_: Any, **__: Any) -> Any:
        """Ranks share out what they have in common, which here is everything."""
        return real(plans, True)

    patches.on_import("torch.distributed.checkpoint._dedup_save_plans", "dedup_save_plans", write_all)
