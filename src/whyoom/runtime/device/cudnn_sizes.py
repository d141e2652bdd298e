"""How large cuDNN makes its buffers.

cuDNN does not publish this. The formulas are fitted to cuDNN 9.19 on an H100; docs/accuracy.md says how well.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from whyoom.core.units import KIB, MIB
from whyoom.runtime.values.recurrent import GATES, Network

_SPARE = 256  # bytes at the end of attention's workspace
_PER_CELL = 8 * MIB  # of workspace, for each layer and direction
_KEPT = {1: 1, 3: 6, 4: 5}  # by gates: values in the reserve for each hidden unit
# PyTorch asks for a persistent kernel when the state is narrow. By gates: up to which size, and the values that it adds
# for each hidden unit in evaluation and in training.
_NARROW = {1: (384, 4, 10), 3: (192, 12, 15), 4: (192, 16, 16)}


def convolution_workspace(operands: int, weight: Tensor, groups: int, channels_last: bool) -> int:
    """An estimate, since cuDNN's choice follows no formula. `operands` is the bytes of input, output and weight.

    Its fast kernels want channels last, and convert what is not. Depthwise ones need no workspace.
    """
    if weight.shape[1] == 1 and groups > 1:
        return 0
    return weight.nbytes if channels_last else operands


def attention_rest(query: Tensor, key: Tensor, value: Tensor) -> int:
    heads, groups = query.shape[1], key.shape[1]
    return ((key.nbytes + value.nbytes) * heads // groups if heads != groups else 0) + _SPARE


# ---- Recurrent layers ----


class Call(NamedTuple):
    gates: int  # 4 for LSTM, 3 for GRU, 1 for RNN
    rows: int  # steps x batch, less what packing leaves out
    batch: int
    width: int  # of the input
    hidden: int
    projected: int
    layers: int
    directions: int
    dtype: torch.dtype
    train: bool
    drops: bool
    packed: bool


def call(net: Network, source: Tensor, batch: int = 0) -> Call:
    width = source.shape[-1]
    return Call(
        GATES[net.mode], source.numel() // width, batch, width, net.hidden_size, net.proj_size, net.layers,
        1 + net.bidirectional, source.dtype, net.train, net.train and net.dropout > 0, bool(net.batch_sizes),
    )  # fmt: skip


def dropout_state(sms: int) -> int:
    return sms * 48 * KIB


def reserve(call: Call) -> int:
    """What forward leaves for backward."""
    units = call.rows * call.directions
    per_layer = (_KEPT[call.gates] + 1) * call.hidden + (call.hidden + call.projected if call.projected else 0)
    masks = call.drops * (call.layers - 1) * units * call.directions * call.hidden // 8
    return call.train * ((per_layer * call.layers - call.hidden) * units * call.dtype.itemsize + masks)


def workspace(call: Call, weights: int) -> int:
    """Forward and backward take the same, and fail without it. `weights` is in bytes."""
    cells = call.layers * call.directions
    states = (2 * call.gates + 2) * call.batch * call.hidden * cells
    return _PER_CELL * cells + weights + (call.rows * _values_per_row(call) + states) * call.dtype.itemsize


def _values_per_row(call: Call) -> int:
    forward = call.gates + 1 + call.drops if call.directions == 1 else 2 * call.gates + 6
    if call.packed:  # it needs fewer copies of the input and of the output
        return max((forward - 1) * call.hidden, call.train * (call.directions**2 * call.width + 3 * call.hidden))
    limit, *extras = _NARROW[call.gates]
    is_narrow = call.hidden <= limit and not call.projected and call.dtype in (torch.float32, torch.float16)
    extra = is_narrow * extras[call.train] * call.hidden
    backward = call.directions * (3 * call.width + (2 + call.directions + call.drops) * call.hidden) + extra * 4 // 5
    return max(call.width + forward * call.hidden + extra, backward * call.train)
