"""Answers cuDNN's size queries from the formulas in `cudnn_sizes`, for the operator that is running."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from whyoom.runtime.device import books, cudnn_sizes
from whyoom.runtime.device.library import state
from whyoom.runtime.device.running import running
from whyoom.runtime.process import session
from whyoom.runtime.process.torch_compat import allocator
from whyoom.runtime.values.recurrent import GATES, Network

_ELEMENT_BYTES = {0: 4, 1: 8, 2: 2, 9: 2}  # by cudnnDataType_t


def _put(address: int, size: int) -> None:
    ctypes.c_size_t.from_address(address).value = size


def _integers(words: Any, *places: int) -> list[int]:
    return [ctypes.c_int(words[place]).value for place in places]


def _answer(place: int, size: Callable[[], int] = int) -> Callable[[Any], None]:
    return lambda words: _put(words[place], size())


# ---- Convolutions, attention and CTC ----


def _plan(_: Any) -> None:
    name, args = running.call[:2] if running.call else ("", ())
    state.workspace = state.optional = 0
    if "attention" in name and name.endswith("backward"):
        state.workspace = cudnn_sizes.attention_rest(*args[1:4])
    elif "convolution" in name and session.settings.cudnn_workspace and (size := _convolution(name, args)):
        state.workspace, state.optional = size - 1, True
        books.optional_sizes.add(size - 1)


def _convolution(name: str, args: Any) -> int:
    if name == "convolution_backward":
        output, source, weight, groups = args[0], args[1], args[2], args[9]
    elif name in ("convolution", "_convolution"):
        source, weight, groups = args[0], args[1], args[8]
        left, right = (torch.empty(each.shape, dtype=each.dtype, device="meta") for each in (source, weight))
        output = torch.convolution(left, right, None, *args[3:9])
    else:
        return 0
    channels_last = source.dim() > 3 and any(map(_is_channels_last, (source, weight)))
    return cudnn_sizes.convolution_workspace(
        source.nbytes + weight.nbytes + output.nbytes, weight, groups, channels_last
    )


def _is_channels_last(tensor: Tensor) -> bool:
    return bool(torch._prims_common.suggest_memory_format(tensor) != torch.contiguous_format)


def _ctc_workspace() -> int:
    """cuDNN does not publish it. Its algorithm keeps two tables, as PyTorch's own does, and a copy of the input."""
    assert running.call is not None
    scores, lengths = running.call[1][0], running.call[1][3]
    longest = 256 if isinstance(lengths, Tensor) else max(lengths)
    size = int(scores.nbytes + 8 * scores.shape[:2].numel() * (2 * longest + 1))
    session.doubt("workspace", "cuDNN's CTC workspace is an estimate.", bound=size, next="`whyoom record` measures it.")
    return size


# ---- Recurrent layers ----


class _Layers(NamedTuple):
    gates: int
    width: int
    hidden: int
    projected: int  # the hidden size again, without a projection
    layers: int
    directions: int
    data_type: int

    def pieces(self) -> Iterator[tuple[tuple[int, int, bool], int, int]]:
        """In the flat buffer's order, as ((cell, matrix, is a bias), rows, columns). Biases always have their room."""
        for cell in range(self.layers * self.directions):
            width = self.width if cell < self.directions else self.projected * self.directions
            for matrix in range(2 * self.gates):
                yield (cell, matrix, False), self.hidden, width if matrix < self.gates else self.projected
            if self.projected != self.hidden:
                yield (cell, 2 * self.gates, False), self.projected, self.hidden
        for cell in range(self.layers * self.directions):
            for matrix in range(2 * self.gates):
                yield (cell, matrix, True), self.hidden, 1


_described: dict[int, _Layers] = {}  # by descriptor


@functools.lru_cache(256)
def _layout(layers: _Layers) -> tuple[dict[tuple[int, int, bool], tuple[int, int, int]], int]:
    """Each piece's offset, rows and columns, and the bytes of them all."""
    found, offset = {}, 0
    for key, rows, columns in layers.pieces():
        found[key] = offset, rows, columns
        offset += rows * columns * _ELEMENT_BYTES[layers.data_type]
    return found, offset


def _describe(words: Any) -> None:
    mode, direction, data_type, width, hidden, projected, count = _integers(words, 2, 4, 6, 9, 10, 11, 12)
    _described[words[0]] = _Layers(GATES[mode], width, hidden, projected, count, direction + 1, data_type)


def _piece(descriptor: int, key: tuple[int, int, bool], start: int, shape: int, out: int, setter: str) -> None:
    layers = _described[descriptor]
    offset, rows, columns = _layout(layers)[0].get(key, (None, 0, 0))
    if out:
        _put(out, 0 if offset is None else start + offset)
    if shape and offset is not None:
        dimensions, strides = (ctypes.c_int * 3)(1, rows, columns), (ctypes.c_int * 3)(rows * columns, columns, 1)
        rest = (3, dimensions, strides) if setter == "Tensor" else (0, 3, dimensions)
        allocator.cudnn()[f"cudnnSet{setter}NdDescriptor"](ctypes.c_void_p(shape), layers.data_type, *rest)


def _weights(words: Any) -> None:
    cell, matrix = _integers(words, 2, 5)
    _piece(words[1], (cell, matrix, False), words[4], words[6], words[7], "Tensor")
    _piece(words[1], (cell, matrix, True), words[4], words[8], words[9], "Tensor")


def _sizes(descriptor: int) -> tuple[int, int]:
    """Of the workspace and of the reserve."""
    assert running.call is not None
    name, args = running.call[:2]
    network = Network(*args[10:19] if name.endswith("backward") else args[6:15])
    call = cudnn_sizes.call(network, args[0], args[4].shape[1])
    return cudnn_sizes.workspace(call, _layout(_described[descriptor])[1]), cudnn_sizes.reserve(call)


def _both_sizes(words: Any) -> None:
    for out, size in zip(words[4:6], _sizes(words[1]), strict=True):
        if out:
            _put(out, size)


# ---- The same, as torch asked up to 2.2 ----


def _describe_old(words: Any) -> None:
    hidden, count, direction, mode, data_type = _integers(words, 2, 3, 6, 7, 9)
    _described[words[1]] = _Layers(GATES[mode], 0, hidden, hidden, count, direction + 1, data_type)


def _project_old(words: Any) -> None:
    _described[words[1]] = _described[words[1]]._replace(projected=_integers(words, 2)[0])


def _learn_width(descriptor: int, source: int) -> _Layers:
    """These calls give the input's width and type only in its own descriptor."""
    data_type, rank, dimensions, strides = ctypes.c_int(), ctypes.c_int(), (ctypes.c_int * 8)(), (ctypes.c_int * 8)()
    out = ctypes.byref(data_type), ctypes.byref(rank), dimensions, strides
    allocator.cudnn().cudnnGetTensorNdDescriptor(ctypes.c_void_p(source), 8, *out)
    _described[descriptor] = _described[descriptor]._replace(width=dimensions[1], data_type=data_type.value)
    return _described[descriptor]


def _piece_old(is_bias: bool, words: Any) -> None:
    cell, matrix = _integers(words, 2, 6)
    _learn_width(words[1], words[3])
    _piece(words[1], (cell, matrix, is_bias), words[5], words[7], words[8], "Filter")


ANSWERS: dict[str, Callable[[Any], int | None]] = {
    "cudnn-plan": _plan,
    "cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize": _answer(8),
    "cudnnGetBatchNormalizationBackwardExWorkspaceSize": _answer(10),
    "cudnnGetBatchNormalizationTrainingExReserveSpaceSize": _answer(5),
    "cudnnGetCTCLossWorkspaceSize": _answer(8, _ctc_workspace),
    "cudnnGetCTCLossWorkspaceSize_v8": _answer(5, _ctc_workspace),
    "cudnnDropoutGetStatesSize": _answer(1, lambda: cudnn_sizes.dropout_state(session.settings.cards[0].sms)),
    "cudnnSetRNNDescriptor_v8": _describe,
    "cudnnGetRNNWeightSpaceSize": lambda words: _put(words[2], _layout(_described[words[1]])[1]),
    "cudnnGetRNNWeightParams": _weights,
    "cudnnGetRNNTempSpaceSizes": _both_sizes,
    "cudnnSetRNNDescriptor_v6": _describe_old,
    "cudnnSetRNNProjectionLayers": _project_old,
    "cudnnGetRNNParamsSize": lambda words: _put(words[3], _layout(_learn_width(words[1], words[2]))[1]),
    "cudnnGetRNNLinLayerMatrixParams": functools.partial(_piece_old, False),
    "cudnnGetRNNLinLayerBiasParams": functools.partial(_piece_old, True),
    "cudnnGetRNNWorkspaceSize": lambda words: _put(words[4], _sizes(words[1])[0]),
    "cudnnGetRNNTrainingReserveSize": lambda words: _put(words[4], _sizes(words[1])[1]),
}
