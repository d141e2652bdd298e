"""What the tensors' shapes and operators show a job to be: generation with a cache, or a network on a graph."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from whyoom.analysis.evidence.roles import Live
from whyoom.analysis.replay.timeline import Request

_TO_NODES = ("scatter", "index_add", "index_reduce", "segment")


class Cache(NamedTuple):
    """Several tensors that `cat` rebuilds one position longer, again and again, without autograd."""

    blocks: list[Live]
    made: Request  # one of those `cat`s, with the longest result
    axis: int

    @property
    def length(self) -> int:
        return max(block.request.shape.dims[self.axis] for block in self.blocks if block.request.shape)

    def has(self, request: Request) -> bool:
        """By its shape, since keys and values come from different lines."""
        is_passing = request.site.origin in ("op", "factory")
        return is_passing and _family(request, self.axis) == _family(self.made, self.axis)


def cache(requests: Sequence[Request], blocks: list[Live]) -> Cache | None:
    lengths: dict[tuple[int, object], dict[int, Request]] = defaultdict(dict)
    for request in requests:
        if request.site.op == "cat" and request.site.origin == "op" and request.shape and len(request.shape.dims) > 2:
            for axis, length in enumerate(request.shape.dims):
                lengths[axis, _family(request, axis)][length] = request
    found = []
    for (axis, _), seen in lengths.items():
        if any(length + 1 in seen and length + 2 in seen for length in seen):
            each = Cache([], seen[max(seen)], axis)
            each.blocks.extend(block for block in blocks if not block.parameter and each.has(block.request))
            found += [each] * (len(each.blocks) > 2 + (axis == 0))  # one that gathers results has an old and a new
    return max(found, key=lambda each: sum(block.size for block in each.blocks), default=None)


def _family(request: Request, axis: int) -> object:
    shape = request.shape
    return shape and (shape.dtype, len(shape.dims), *shape.dims[:axis], *shape.dims[axis + 1 :])


def edges(requests: Sequence[Request], blocks: list[Live]) -> int | None:
    """Their number, if the largest result has a row for each, gathered from the nodes' rows."""
    made = [block for block in blocks if block.role in ("activations", "temporaries")]
    shape = max(made, key=lambda block: block.size).request.shape if made else None
    if not (shape and shape.dims):
        return None
    rows = shape.dims[0]
    indexes = [each.shape.dims for each in requests if each.shape and each.shape.dtype.endswith("int64")]
    gathers = any(
        each.site.op.startswith("index") and each.shape and each.shape.dims[:1] == [rows] for each in requests
    )
    scatters = any(word in each.site.op for each in requests for word in _TO_NODES)
    return rows if gathers and ([2, rows] in indexes or (scatters and [rows] in indexes)) else None
