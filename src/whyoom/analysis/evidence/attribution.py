"""Groups the blocks at the peak by the user's own lines, modules and shapes."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from whyoom.analysis.evidence.roles import Live
from whyoom.core.capture.events import Site
from whyoom.report import Holder, Tensors

MODEL_STATE = ("weights", "gradients", "optimizer")
_HOLDERS = 3
_GRAPH_OPS = ("scatter_add", "scatter_reduce", "index_add", "sparse")  # the rows may be nodes, which cannot be split


class Batch(NamedTuple):
    size: int
    bytes: int  # at the peak, in tensors that have it as their first dimension

    @property
    def per_sample(self) -> int:
        return self.bytes // self.size


def relative(path: str, cwd: str) -> str:
    """Shortened to the job's folder, where it lies inside it, or to an installed package's name."""
    path = path.rpartition(os.sep + "site-packages" + os.sep)[2]
    return path.removeprefix(os.path.join(cwd, "")) if cwd.strip("/") else path


def where(site: Site, cwd: str) -> str | None:
    return None if site.file is None else relative(site.file, cwd) + (f":{site.line}" if site.line else "")


def group(blocks: list[Live], cwd: str) -> tuple[Tensors, ...]:
    """The largest first."""
    alike: dict[object, list[Live]] = defaultdict(list)
    for block in blocks:
        request = block.request
        alike[request.process, request.site.id, request.shape and request.shape.id, block.role, block.parameter].append(
            block
        )
    return tuple(sorted((_tensors(each, cwd) for each in alike.values()), key=lambda tensors: -tensors.bytes))


def _tensors(blocks: list[Live], cwd: str) -> Tensors:
    first = blocks[0]
    site, shape = first.request.site, first.request.shape
    owner = first.parameter.rpartition(".")[0] if first.parameter else None
    return Tensors(
        bytes=sum(block.size for block in blocks),
        count=len(blocks),
        role=first.role,
        pid=first.request.process.pid,
        phase=site.phase or None,
        where=where(site, cwd),
        function=site.function,
        source=site.source,
        library=site.library,
        module=owner or site.module,
        module_type=site.module_type if not owner or owner == site.module else None,
        parameter=first.parameter,
        op=site.op or None,
        shape=shape and tuple(shape.dims),
        dtype=shape and shape.dtype.removeprefix("torch."),
        optional=first.request.optional,
    )


def holders(live: Iterable[Tensors]) -> tuple[Holder, ...]:
    """The few largest, down to a twentieth of the first."""
    alike: dict[object, list[Tensors]] = defaultdict(list)
    for tensors in live:
        if tensors.role != "workspace":
            alike[tensors.where, tensors.role, tensors.shape, tensors.dtype].append(tensors)
    largest = sorted(alike.values(), key=total, reverse=True)[:_HOLDERS]
    parents = {(tensors.module or "").rpartition(".")[0] for each in alike.values() for tensors in each}
    return tuple(_holder(each, parents) for each in largest if total(each) * 20 >= total(largest[0]))


def total(live: Iterable[Tensors]) -> int:
    return sum(tensors.bytes for tensors in live)


def _holder(alike: list[Tensors], parents: set[str]) -> Holder:
    first, size, count = alike[0], total(alike), sum(tensors.count for tensors in alike)
    makers: Counter[str] = Counter()
    for tensors in alike:
        makers[_maker(tensors, parents)] += tensors.bytes
    return Holder(
        bytes=size,
        count=count,
        each=size // count,
        role=first.role,
        where=first.where,
        source=first.source,
        makers=tuple(maker for maker, _ in makers.most_common() if maker),
        shape=first.shape,
        dtype=first.dtype,
    )


def _maker(tensors: Tensors, parents: set[str]) -> str:
    """A layer by its name and type. In a module that has layers of its own, the operator says more."""
    if tensors.role in MODEL_STATE:
        return tensors.parameter or ""
    if tensors.module and tensors.module not in parents and tensors.module_type not in (None, tensors.module):
        return f"{tensors.module} ({tensors.module_type})"
    operator = (tensors.op or "").rpartition("::")[2].removeprefix("aten.").partition(".")[0].lstrip("_")
    return " in ".join(filter(None, ("copy" if operator == "to_copy" else operator, tensors.module or tensors.library)))


def batch(live: tuple[Tensors, ...]) -> Batch | None:
    """Evident when most activations lead with the same dimension as an input does."""
    activations = [tensors for tensors in live if tensors.role == "activations"]
    if any(word in (tensors.op or "") for tensors in activations for word in _GRAPH_OPS):
        return None
    inputs = {tensors.shape[0] for tensors in live if tensors.role in ("batch", "resident") and tensors.shape}
    leading: Counter[int] = Counter()
    for tensors in activations:
        if tensors.shape:
            leading[tensors.shape[0]] += tensors.bytes
    for size, held in leading.most_common(1):
        if size > 1 and size in inputs and held >= 0.8 * total(activations):
            scaling = (each for each in live if each.role in ("activations", "batch", "temporaries"))
            return Batch(size, total(each for each in scaling if each.shape and each.shape[0] == size))
    return None


def mostly(live: list[Tensors], part: Iterable[Tensors]) -> bool:
    return total(part) * 2 > total(live)


def mostly_float32(live: list[Tensors]) -> bool:
    return mostly(live, (tensors for tensors in live if tensors.dtype == "float32"))
