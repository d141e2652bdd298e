"""Sparse tensors. Their indices and values are ordinary device tensors, and their operators run on the host."""

import math
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from whyoom.core.units import MIB
from whyoom.runtime import values
from whyoom.runtime.process import session
from whyoom.runtime.process.torch_compat import operators as ops
from whyoom.runtime.process.torch_compat.operators import Op
from whyoom.runtime.values import GUESSED, REAL, UNCOMPUTED, arguments, computing, sizes, stand_ins

# Their CPU kernels only arrange the parts, or pass them to dense operators.
_ARRANGING = re.compile(
    r"_sparse_coo_tensor_with_dims.*|_?values|_?indices|.*_indices|_nnz|_dim[IV]|(sparse|dense)_dim|is_coalesced"
    r"|_coalesced_|clone|copy_|copy_sparse_to_sparse_|empty(_like)?|.*resize.*|zero_|zeros|unsqueeze|permute|div_?"
)
CONVERSIONS = re.compile(r"_to_sparse(_[bc]s.|\.|$)")
_COPIES = 4
_BY_ROW = (torch.sparse_csr, torch.sparse_bsr)
_PRODUCTS = ("mm", "addmm", "bmm", "mv", "addmv", "_sparse_mm_reduce_impl")


def only_arranges(op: Op) -> bool:
    """Whether its kernel is the same on any device."""
    is_unary = torch.Tag.pointwise in op.tags and sum(str(a.type) == "Tensor" for a in op._schema.arguments) == 1
    return is_unary or bool(_ARRANGING.fullmatch(ops.name_of(op).partition(".")[0]))


def through_host(op: Op, *args: Any, **kwargs: Any) -> Any:
    inputs = arguments.tensors_in([args, list(kwargs.values())])
    written = [inputs[at] for at in arguments.written_positions(op, args, kwargs)]
    _doubt_scratch(inputs)
    if (skipped := _skip_if_large(op, args, inputs, written)) is not None:
        return skipped
    state = max((values.state_of(part) for tensor in inputs for part in _parts(tensor)), default=REAL)
    device = next(tensor.device for tensor in inputs if not tensor.is_cpu)
    hosts = {id(tensor): _on_host(tensor) for tensor in inputs}
    host_args, host_kwargs = arguments.map_tensors(lambda tensor: hosts[id(tensor)], args, kwargs)
    computed = ops.rewrapping(op, op._op)(*host_args, **host_kwargs)
    targets = {id(hosts[id(tensor)]): tensor for tensor in written}

    def upload(part: Tensor) -> Tensor:  # its indices are real wherever the inputs' are
        return sizes.upload(part.clone(), device, state if part.is_floating_point() else _index_state(inputs))

    def back(host: Tensor) -> Tensor:
        result, target = _rebuilt(host, list(map(upload, _parts(host)))), targets.get(id(host))
        if target is None:
            return result
        return (
            target.resize_as_(result) if result.layout == torch.strided else target.resize_as_sparse_(result)
        ).copy_(result)

    return arguments.map_result(back, computed)


def _doubt_scratch(inputs: list[Tensor]) -> None:
    """CUDA's kernels sort and convert the parts, and may copy a dense operand, and cuSPARSE takes a buffer."""
    size = sum(part.nbytes * (1 if part is tensor else _COPIES) for tensor in inputs for part in _parts(tensor))
    if size >= MIB:
        text = "Sparse tensors are counted, but not the scratch memory of the operators on them."
        session.doubt("workspace", text, bound=size, next="`whyoom record` measures it on a real GPU.")


def _skip_if_large(op: Op, args: Sequence[Any], inputs: list[Tensor], written: list[Tensor]) -> Any:
    """The result without its values, where its size is known without them."""
    name = ops.name_of(op).partition(".")[0]
    if name == "_coalesce" and _index_state(inputs) == UNCOMPUTED:
        sizes.note_guess("a coalesced tensor")
        return inputs[0].clone()._coalesced_(True)
    if name in _PRODUCTS:
        left, right = inputs[1:3] if name.startswith("add") else inputs[:2]
        shape = (*left.shape[:-1], *(() if name.endswith("mv") else right.shape[-1:]))
        has_dense_result = torch.strided in (left.layout, right.layout)
    else:
        shape = inputs[0].shape
        has_dense_result = name == "_to_dense" or (name in ("add", "add_") and inputs[0].layout == torch.strided)
    largest = max(torch.Size(shape).numel(), *(part.numel() for tensor in inputs for part in _parts(tensor)))
    if not has_dense_result or largest <= computing.GUESSED_FLOATS * 4:
        return None
    result = (
        written[0].resize_(shape) if written else torch.empty(shape, dtype=inputs[0].dtype, device=inputs[0].device)
    )
    values.forget(values.memory_of(result))
    if name == "_sparse_mm_reduce_impl":
        return result, result.new_zeros(shape if args[2] in ("amax", "amin") else 0, dtype=torch.int64)
    return result


def _index_state(inputs: list[Tensor]) -> int:
    sparse = [tensor for tensor in inputs if tensor.layout != torch.strided]
    parts = [part for tensor in sparse for part in _parts(tensor)[:-1]] or inputs
    return max(map(values.state_of, parts), default=GUESSED)


def _parts(tensor: Tensor) -> list[Tensor]:
    """The values come last."""
    if tensor.layout == torch.strided:
        return [tensor]
    if tensor.layout == torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in _BY_ROW:
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]


def _on_host(tensor: Tensor) -> Tensor:
    *indices, data = _parts(tensor)
    is_known = all(values.state_of(part) != UNCOMPUTED for part in indices)
    hosts = [values.on_host(part).contiguous().clone() for part in indices] if is_known else _made_up_indices(tensor)
    return _rebuilt(tensor, [*hosts, values.on_host(data).contiguous().clone()])


def _made_up_indices(tensor: Tensor) -> list[Tensor]:
    """The host's kernels rely on indices that are in order and distinct. These lie evenly over the whole tensor."""
    sizes.note_guess("a sparse tensor", high=False)
    *indices, data = _parts(tensor)
    count, shape = indices[-1].shape[-1], tensor.shape[: tensor.sparse_dim()]
    if len(indices) == 2:  # compressed, and perhaps in batches or blocks
        batch, is_by_row = indices[0].dim() - 1, tensor.layout in _BY_ROW
        block = data.shape[batch + 1 + is_by_row] if tensor.layout in (torch.sparse_bsr, torch.sparse_bsc) else 1
        shape = torch.Size([indices[0].shape[-1] - 1, tensor.shape[batch + is_by_row] // block])
    last = min(math.prod(shape), 1 << 62) - 1
    flat = stand_ins.Ordered(0, last, max(count, 1)).at(torch.arange(count, device="cpu"))
    places = [flat // min(math.prod(shape[at + 1 :]), 1 << 62) % size for at, size in enumerate(shape)]
    if len(indices) == 1:
        return [torch.stack(places)]
    places[0] = torch.searchsorted(places[0], torch.arange(shape[0] + 1, device="cpu"))
    return [made.to(part.dtype).expand(part.shape).contiguous() for made, part in zip(places, indices, strict=True)]


def _rebuilt(tensor: Tensor, parts: list[Tensor]) -> Tensor:
    if tensor.layout == torch.strided:
        return parts[0]
    options: dict[str, Any] = {"size": tensor.shape, "check_invariants": False, "device": parts[0].device}
    if tensor.layout == torch.sparse_coo:
        return torch.sparse_coo_tensor(parts[0], parts[1], is_coalesced=tensor.is_coalesced(), **options)
    return torch.sparse_compressed_tensor(parts[0], parts[1], parts[2], layout=tensor.layout, **options)
