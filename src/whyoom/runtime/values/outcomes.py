"""What is known of an operator's results without computing them: their range, their order, and which are distinct.

A rule takes the named arguments and the results, and describes the first few of those as `stand_ins` does.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from whyoom.runtime import values
from whyoom.runtime.values import REAL, UNCOMPUTED, stand_ins
from whyoom.runtime.values.stand_ins import Choices, Counts, Mask, Ordered, Spread, Within

Named = dict[str, Any]
Rule = Callable[[Named, list[Tensor]], Sequence[Any]]

RULES: dict[str, Rule] = {}
# They pick among the elements of their first argument.
CHOOSING = {"argmax", "argmin", "max", "min", "sort", "topk", "kthvalue", "median", "nanmedian", "mode"}
# The other rules say nothing of floats, and are not asked.
FOR_FLOATS = {*CHOOSING, "bernoulli", "bernoulli_", "random_", "randint", "randint_like", "histc", "sum"}

_INDICES = (torch.int64, torch.int32)


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def enter(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return enter


def described(tensor: Tensor) -> Any:
    """What it reads as, for a tensor that gets its elements in another order or type."""
    if tensor.get_device() >= 0 and (memory := values.memory_of(tensor)).host is None:
        if memory.state != UNCOMPUTED:
            return memory.fill[0] if memory.fill else 0
        return True if memory.fill is None and tensor.dtype is torch.bool else memory.fill
    if tensor.dtype is torch.bool:
        return True
    if tensor.dtype not in _INDICES or not tensor.numel() or (tensor.is_cpu and values.host_state(tensor) != REAL):
        return None
    return _within(*(int(each) for each in values.on_host(tensor).aminmax()))


def bounds(tensor: Tensor) -> tuple[Any, Any] | None:
    return _ends(described(tensor))


def _ends(description: Any) -> tuple[Any, Any] | None:
    if isinstance(description, Spread):
        return description.low, description.high
    return None if description is None else (description, description)


def _within(low: int, high: int) -> Any:
    """Negative indices are marks, such as -100 for padding, and what lies between those is not legal."""
    return high if max(low, 0) >= high else Within(max(int(low), 0), min(int(high), 1 << 62))


def _row(result: Tensor, dim: int) -> tuple[int, int]:
    return (max(result.shape[dim], 1), max(result.stride(dim), 1)) if result.dim() else (1, 1)


def _among(count: int, *row: int) -> Choices:
    return Choices(0, max(count - 1, 0), *row)


def _candidates(named: Named) -> int:
    source, dim = named["self"], named.get("dim")
    return int(source.numel() if dim is None or not source.dim() else source.shape[dim])


def _shared_out(total: int, result: Tensor) -> Any:
    each, rest = divmod(total, max(result.numel(), 1))
    return Counts(each, each + 1, result.numel(), total=total) if rest else each


def _mean(tensor: Tensor) -> float | None:
    """Of a mask, or of counts."""
    if not tensor.is_floating_point() and tensor.numel() and values.memory_of(tensor).host is not None:
        return int(values.on_host(tensor).sum()) / tensor.numel()
    found = described(tensor)
    if isinstance(found, Spread):
        return found.share if isinstance(found, Mask) else (found.low + found.high) / 2
    return found if isinstance(found, int) else None


# ---- Choices ----


@_rule("argmax", "argmin")
def _position(named: Named, results: list[Tensor]) -> Sequence[Any]:
    return [_among(_candidates(named))]


def _picking(end: int) -> Rule:
    def rule(named: Named, results: list[Tensor]) -> Sequence[Any]:
        ends = None if named["self"].is_floating_point() else bounds(named["self"])
        return [ends and ends[end], *([_among(_candidates(named))] if len(results) > 1 else [])]

    return rule


RULES.update(dict.fromkeys(("max", "amax", "kthvalue", "median", "nanmedian", "mode"), _picking(1)))
RULES.update(dict.fromkeys(("min", "amin"), _picking(0)))


@_rule("aminmax")
def _both_ends(named: Named, results: list[Tensor]) -> Sequence[Any]:
    return bounds(named["self"]) or ()


@_rule("sort", "topk")
def _ranked(named: Named, results: list[Tensor]) -> Sequence[Any]:
    source, dim = named["self"], named["dim"]
    ends = stand_ins.FLOATS if source.is_floating_point() else bounds(source)
    descends = bool(named.get("descending") or named.get("largest"))
    ranked = ends and Ordered(ends[0], ends[1], *_row(results[0], dim), descends)
    return [ranked, _among(_candidates(named), *_row(results[1], dim))]


@_rule("multinomial")
def _sampled(named: Named, results: list[Tensor]) -> Sequence[Any]:
    return [_among(named["self"].shape[-1], *(() if named["replacement"] else _row(results[0], -1)))]


@_rule("searchsorted", "bucketize")
def _bucket(named: Named, results: list[Tensor]) -> Sequence[Any]:
    return [_within(0, named["boundaries" if "boundaries" in named else "sorted_sequence"].shape[-1] - 1)]


@_rule("randint", "randint_like", "random_")
def _drawn(named: Named, results: list[Tensor]) -> Sequence[Any]:
    low, end = named.get("low") or named.get("from") or 0, named.get("high", named.get("to"))
    return [Choices(low, min(end - 1, low + (1 << 62)))] if isinstance(end, int) else ()


@_rule("randperm")
def _shuffled(named: Named, results: list[Tensor]) -> Sequence[Any]:
    return [_among(named["n"], *_row(results[0], 0))]


@_rule("bernoulli", "bernoulli_")
def _tossed(named: Named, results: list[Tensor]) -> Sequence[Any]:
    return [Mask(0, 1, share=chance) if isinstance(chance := named.get("p"), float) else True]


# ---- Indices that are passed on ----


@_rule("arange")
def _counted(named: Named, results: list[Tensor]) -> Sequence[Any]:
    first, step = int(named.get("start", 0)), int(named.get("step", 1))
    low, high = sorted((first, first + step * (len(results[0]) - 1)))
    return [Ordered(low, high, *_row(results[0], 0), step < 0)]


@_rule("_convert_indices_from_coo_to_csr")
def _offsets(named: Named, results: list[Tensor]) -> Sequence[Any]:
    return [Ordered(0, named["self"].numel(), *_row(results[0], 0))]


@_rule("clone", "_to_copy", "repeat", "flip", "roll")
def _moved(named: Named, results: list[Tensor]) -> Sequence[Any]:
    return [described(named["self"])]


@_rule("cat", "stack", "index", "index_select", "gather", "take")
def _selected(named: Named, results: list[Tensor]) -> Sequence[Any]:
    found = [described(each) for each in named.get("tensors") or [named["self"]] if each.numel()]
    known = [ends for each in found if (ends := _ends(each))]
    if results[0].dtype is torch.bool or not known:
        return [False] if found and all(each is False for each in found) else ()
    low, high = min(ends[0] for ends in known), max(ends[1] for ends in known)
    return [Choices(low, high) if all(type(each) is Choices for each in found) else _within(low, high)]


# ---- Masks, and counts of them ----


@_rule("isnan", "isinf", "isposinf", "isneginf", "any")
def _rarely(named: Named, results: list[Tensor]) -> Sequence[Any]:
    return [False]


@_rule("ne")
def _differs(named: Named, results: list[Tensor]) -> Sequence[Any]:
    return [False] if named["other"] is named["self"] else ()


@_rule("eq")
def _equals(named: Named, results: list[Tensor]) -> Sequence[Any]:
    source, other = named["self"], named["other"]
    if isinstance(other, float) and not math.isfinite(other):
        return [False]
    if other is source or not source.is_cuda or type(found := values.memory_of(source).fill) is not Choices:
        return ()
    return [Mask(0, 1, share=1 / (found.high - found.low + 1))]


@_rule("scatter", "scatter_")
def _marked(named: Named, results: list[Tensor]) -> Sequence[Any]:
    """As in `one_hot`."""
    target = values.memory_of(named["self"])
    is_blank = target.host is None and target.state == REAL and not described(named["self"])
    if is_blank and named.get("value") == 1 and results[0].numel():
        return [Mask(0, 1, share=min(named["index"].numel() / results[0].numel(), 1))]
    return ()


@_rule("sum")
def _summed(named: Named, results: list[Tensor]) -> Sequence[Any]:
    mean = _mean(named["self"])
    return () if mean is None else [_shared_out(min(round(mean * named["self"].numel()), 1 << 62), results[0])]


@_rule("cumsum")
def _running_sum(named: Named, results: list[Tensor]) -> Sequence[Any]:
    mean, (length, stride) = _mean(named["self"]), _row(results[0], named["dim"])
    return () if mean is None or mean < 0 else [Ordered(int(mean), round(mean * length), length, stride)]


@_rule("bincount", "histc", "count_nonzero")
def _tallied(named: Named, results: list[Tensor]) -> Sequence[Any]:
    return [_shared_out(named["self"].numel(), results[0])] if named.get("weights") is None else ()
