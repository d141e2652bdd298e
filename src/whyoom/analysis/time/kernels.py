"""The kernels that an operator launches, and what each has to do. One small formula for each kind, and no card."""

import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from whyoom.core.capture.events import Call, Operand

UNKNOWN = "unknown"  # the kind of a kernel without a formula, which is costed by the bytes that it is given
_TILE, _SPLIT = 128 * 128, 1024  # results of one block of a product, and the depth past which blocks share them
_SIZES = {"bool": 1, "complex64": 8, "complex128": 16}


class Kernel(NamedTuple):
    kind: str
    unit: str  # half, tf32, float32 or float64 for products; else "element", or "bus"
    work: float  # floating-point operations, with the padding of tiles, or else elements
    bytes: float
    blocks: float = 1e9  # that can run at once
    launches: float = 1

    def slice(self, count: float) -> "Kernel":
        """One of so many."""
        return self._replace(work=self.work / count, bytes=self.bytes / count, blocks=max(1, self.blocks / count))


Formula = Callable[[Call], Iterator[Kernel]]
_formulas: list[tuple[re.Pattern[str], Formula]] = []


def of(call: Call) -> list[Kernel]:
    try:
        return [kernel for kernel in _formula(call.op)(call) if kernel.blocks > 0 and min(kernel[2:4]) >= 0]
    except (ArithmeticError, LookupError, ValueError):  # an empty tensor, or a form that the formula does not know
        return [_pass(UNKNOWN, *call.inputs, *call.results)]


@functools.cache
def _formula(op: str) -> Formula:
    return next((formula for pattern, formula in _formulas if pattern.search(op)), _elementwise)


def _for(pattern: str) -> Callable[[Formula], Formula]:
    """The first that matches counts."""

    def enter(formula: Formula) -> Formula:
        _formulas.append((re.compile(pattern), formula))
        return formula

    return enter


def elements(tensors: list[Operand]) -> int:
    return sum(map(_count, tensors))


def _count(tensor: Operand) -> int:
    return math.prod(tensor["dims"])


@functools.cache
def _item_size(dtype: str) -> int:
    return _SIZES.get(dtype) or max(1, int(re.findall(r"\d+|$", dtype)[0] or 8) // 8)


def _bytes(*tensors: Operand) -> int:
    """What is broadcast is read once."""
    return sum(
        _item_size(each["dtype"]) * math.prod(n for n, step in zip(each["dims"], each["strides"], strict=False) if step)
        for each in tensors
    )


def _pass(kind: str, *tensors: Operand) -> Kernel:
    """One sweep over these."""
    return Kernel(kind, "element", max(map(_count, tensors), default=0) * (kind != UNKNOWN), _bytes(*tensors))


def _unit(call: Call, tensor: Operand) -> str:
    if tensor["dtype"] in ("float32", "complex64"):
        return "tf32" if "tf32" in call.flags else "float32"
    return "half" if _item_size(tensor["dtype"]) <= 2 else "float64"


def _up(size: float, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


def _tiled(kind: str, unit: str, count: int, m: int, n: int, k: int, size: float) -> Kernel:
    """`count` products of m x k by k x n. Libraries have tiles down to 32 wide, or none for a vector."""
    rows, columns = (each if each == 1 else _up(each, 32 if each <= 96 else 64) for each in (m, n))
    blocks = count * math.ceil(rows * columns / _TILE) * math.ceil(k / _SPLIT)
    return Kernel(kind, unit, 2 * count * rows * columns * _up(k, 32 if unit == "half" else 8), size, blocks)


# ---- Kernels that are not PyTorch's ----


@_for("^triton_(poi|red|per|for)_")
def _compiled(call: Call) -> Iterator[Kernel]:
    yield _pass("compiled", *call.inputs)


@_for(r"^(triton|foreign)|_kernel|linalg_(?!vector_norm)|fft|cholesky|solve|sort|topk|unique|dist|ctc|grouped_mm")
def _unknown(call: Call) -> Iterator[Kernel]:
    yield _pass(UNKNOWN, *call.inputs, *call.results)


# ---- Products ----


@_for(r"^_?(add|badd|int_|scaled_)?b?mm(_|_activation)?$")
def _product(call: Call) -> Iterator[Kernel]:
    left, right = call.inputs["add" in call.op :][:2]
    (*batch, m, k), n, unit = left["dims"], right["dims"][-1], _unit(call, left)
    is_unaligned = unit == "half" and any(max(each["strides"][-2:]) % 8 for each in (left, right, call.results[0]))
    size = _bytes(left, right, call.results[0])
    yield _tiled("unaligned product" if is_unaligned else "product", unit, math.prod(batch), m, n, k, size)


@_for("^(_|cudnn_)?convolution(_backward)?$")
def _convolution(call: Call) -> Iterator[Kernel]:
    is_backward = call.op.endswith("backward")
    result, source, weight = call.inputs[:3] if is_backward else (call.results[0], *call.inputs[:2])
    has_bias = any(len(each["dims"]) == 1 for each in (call.results if is_backward else call.inputs))
    if has_bias:
        yield _pass("reduction", result) if is_backward else _pass("strided", result, result)
    if "transposed" in call.flags:
        source, result = result, source
    passes = sum(len(each["dims"]) > 1 for each in call.results)  # backward has one for each gradient
    outputs, inputs, *window = weight["dims"]
    groups, area, unit = source["dims"][1] // inputs, math.prod(window), _unit(call, source)
    size, is_channels_last = _bytes(source, weight, result), source["strides"][1] == 1
    if inputs == 1 and groups > 1:
        kind = "depthwise" + " channels last" * is_channels_last + " backward" * is_backward
        yield from [Kernel(kind, "element", _count(result) * area, size)] * passes
        return
    kind = "grouped" if groups > 1 else "convolution" if area > 1 else "pointwise convolution"
    pixels, depth = _count(result) // outputs, _up(inputs, 8 if unit == "half" else 1) * area
    kernel = _tiled(kind, unit, groups, pixels, outputs // groups, depth, size)
    yield from [kernel._replace(kind="convolution backward") if is_backward and groups == 1 else kernel] * passes
    if unit in ("half", "tf32") and not is_channels_last:  # tensor cores need channels last, so cuDNN converts
        kind = "layout backward" if is_backward else "layout" if area > 1 else "pointwise layout"
        yield from [Kernel(kind, "element", _count(source) + _count(result), 2 * size, launches=2)] * passes


@_for("^_scaled_dot_product.*attention")
def _attention(call: Call) -> Iterator[Kernel]:
    is_backward = call.op.endswith("backward")
    query, key, value = call.inputs[is_backward:][:3]
    (batch, heads, queries, width), keys = query["dims"], key["dims"][2]
    seen = min(keys, keys // 2 + 64) if "is_causal" in call.flags else keys
    pairs = _up(queries, 128 if queries > 1 else 16) * (_up(seen, 64) + 64)  # a block's start and end cost a round
    work = 2 * batch * heads * pairs * (_up(width, 32) + _up(value["dims"][3], 32)) * (2.5 if is_backward else 1)
    kind = "efficient attention" if "efficient" in call.op else "attention"
    blocks = batch * heads * math.ceil(max(queries, keys / 4) / 128)
    yield Kernel(kind, _unit(call, query), work, _bytes(*call.inputs, *call.results), blocks)


@_for("^_cudnn_rnn(_backward)?$")
def _recurrent(call: Call) -> Iterator[Kernel]:
    """Its steps follow one another, each a product for each matrix."""
    source, shapes = call.inputs[0], [each["dims"] for each in call.inputs[1:]]
    state = [len(dims) for dims in shapes].index(3)  # the hidden one, which follows the weights
    batch, matrices = shapes[state][1], [dims for dims in shapes[:state] if len(dims) == 2 and dims[1] > 1]
    steps, passes = math.prod(source["dims"][:-1]) // batch, 1 + call.op.endswith("backward")
    for outputs, inputs in matrices * passes:
        size = _item_size(source["dtype"]) * (batch * (outputs + inputs) * steps + outputs * inputs)
        kernel = _tiled("product", _unit(call, source), 1, batch, outputs, inputs, size)
        yield kernel._replace(work=kernel.work * steps, launches=steps)
    yield _pass(UNKNOWN, *call.results)


# ---- Sweeps over memory ----


@_for("batch_norm")
def _batch_norm(call: Call) -> Iterator[Kernel]:
    is_backward = "backward" in call.op
    kind = "batch norm training" if is_backward or "training" in call.flags else "batch norm"
    source = call.inputs[0]
    yield _pass(kind + " channels last" * (source["strides"][1] == 1), *[source] * (2 + is_backward))


@_for("(layer|group|rms)_norm|softmax")
def _by_rows(call: Call) -> Iterator[Kernel]:
    """A block takes each row, however short."""
    source = call.inputs[0]
    if not _is_dense(source) or (source["strides"][-1] != 1 and "layer" in call.op):
        yield _pass("transposing", source, source)
    kernel = _pass("softmax" if "softmax" in call.op else "norm", *call.inputs, *call.results)
    if "layer_norm" in call.op:
        kernel = kernel._replace(work=kernel.work * max(1, 512 / source["dims"][-1]))
    yield kernel


@_for("pool|upsample|im2col|col2im|grid_sampler")
def _windows(call: Call) -> Iterator[Kernel]:
    kernel = _pass("window backward" if "backward" in call.op else "window", *call.inputs, *call.results)
    if re.match("upsample_(bi|tri)?(linear|cubic)..$", call.op) and call.results[0]["strides"][1] != 1:
        # A thread for each pixel goes through all images and channels.
        kernel = kernel._replace(blocks=max(0.25, math.prod(call.results[0]["dims"][2:]) / 1024))
    yield kernel


@_for(r"^(sum|mean|var|std|a?m(ax|in)|argm(ax|in)|all|any|prod|norm|linalg_vector_norm|logsumexp)(_mean)?$|^cum")
def _reduction(call: Call) -> Iterator[Kernel]:
    yield _pass("reduction", *call.inputs, *call.results)


@_for(r"^(index|index_select|gather|take|embedding|nll_loss(2d)?_forward|_local_scalar_dense)$")
def _gather(call: Call) -> Iterator[Kernel]:
    """It reads only what it picks."""
    yield _pass("strided", *call.inputs[1:], *call.results, *call.results)


@_for("^_?(index|scatter|put).*_$")
def _scatter(call: Call) -> Iterator[Kernel]:
    yield _pass("strided", *call.inputs[1:], call.inputs[-1])


@_for(r"_like$|^new_|^(fill|zero|normal|uniform|bernoulli|random)_$|^nll_loss(2d)?_backward")
def _fill(call: Call) -> Iterator[Kernel]:
    yield _pass("elementwise", *call.results)


@_for("^_(amp_)?(foreach|fused_(adam|sgd|adagrad))")
def _many(call: Call) -> Iterator[Kernel]:
    """In place, it writes the first of its lists, or as an optimizer all but the gradients."""
    dims = [each["dims"] for each in call.inputs]
    lists = max(count for count in (1, 2, 3) if dims == dims[: len(dims) // count] * count)
    written = 0.75 if "fused" in call.op else 0 if call.results else 1 / lists
    size = _bytes(*call.inputs) * (1 + written) + _bytes(*call.results)
    yield Kernel("elementwise", "element", 0, size, launches=math.ceil(len(dims) / 128))


def _elementwise(call: Call) -> Iterator[Kernel]:
    """Tensors that lie alike are read in wide words. Otherwise each element's address is worked out."""
    tensors = [*call.inputs[call.op == "copy_" :], *call.results]
    if "host" in call.flags:
        yield Kernel("bus", "bus", 0 if "aside" in call.flags else _bytes(tensors[-1]), 0)  # aside, it overlaps
        return
    large = [each for each in tensors if _count(each) > 1]
    orders = {tuple(step for n, step in zip(x["dims"], x["strides"], strict=True) if n > 1) for x in large}
    innermost = {_innermost(each) for each in large if _bytes(each) * 4 >= _bytes(tensors[-1])}
    is_plain = len(orders) <= 1 and all(map(_is_dense, large))
    kind = "elementwise" if is_plain else "transposing" if len(innermost) > 1 else "strided"
    yield _pass("cast" if is_plain and len({each["dtype"] for each in large} - {"bool"}) > 1 else kind, *tensors)


def _is_dense(tensor: Operand) -> bool:
    return sum((n - 1) * step for n, step in zip(tensor["dims"], tensor["strides"], strict=True)) < _count(tensor)


def _innermost(tensor: Operand) -> int:
    """The axis along which its elements are neighbours, counted from the last."""
    steps = [step if n > 1 and step else math.inf for n, step in zip(tensor["dims"], tensor["strides"], strict=True)]
    return len(steps) - steps.index(min(steps))
