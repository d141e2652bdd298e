"""The collective operators on device tensors. Each has finished when it returns, except a receive."""

import contextlib
import functools
import itertools
import math
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from whyoom.runtime import values
from whyoom.runtime.device.distributed import nccl, transport
from whyoom.runtime.device.distributed.transport import NOTHING, Parcel, pack, unpack
from whyoom.runtime.observe import roles
from whyoom.runtime.observe.activity import activity
from whyoom.runtime.process import frames, session
from whyoom.runtime.process.patches import ignore, provide
from whyoom.runtime.process.torch_compat import operators as ops
from whyoom.runtime.process.torch_compat import process_groups
from whyoom.runtime.process.torch_compat.operators import C

_DEVICE = torch.device("cuda")
_HOST = -1  # as a device's index
_FOLDS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "SUM": torch.add, "AVG": torch.add, "PRODUCT": torch.mul, "MIN": torch.minimum, "MAX": torch.maximum,
    "BAND": torch.bitwise_and, "BOR": torch.bitwise_or, "BXOR": torch.bitwise_xor,
}  # fmt: skip

made = 0  # calls, so far


class _Group:
    """A process group, as one call on one device sees it."""

    def __init__(self, boxed: Any, index: int | None) -> None:
        global made
        made += 1
        group = C._distributed_c10d.ProcessGroup.unbox(boxed) if process_groups.has_boxes() else boxed
        self.backend, self.rank, self.size = group._get_backend(_DEVICE), group.rank(), group.size()
        self.name, self.is_nccl = group.group_name, index != _HOST and nccl.serves(group.group_name)
        if self.is_nccl:
            if index is None:  # NCCL's own guess, for a barrier
                index = nccl.device_in_use(group.group_name)
            index = self.rank % torch.cuda.device_count() if index is None else index
            nccl.connect(group.group_name, index, self.size)

    def exchange(self, parcels: list[Parcel]) -> list[list[Parcel]]:
        """Every rank's, by rank. A rank that stands for all takes the others to have the same."""
        return [parcels] * self.size if session.settings.world else transport.exchange(self.backend, parcels)

    def receive_from(self, root: int, own: Sequence[Tensor], sent: Sequence[Tensor]) -> list[Parcel]:
        """What the root has `sent`. With no other rank running, that is taken to be like this one's `own`."""
        if session.settings.world and self.rank != root:
            return list(map(pack, own))
        return self.exchange(list(map(pack, sent)) if self.rank == root else [])[root]

    def columns(self, tensors: Sequence[Tensor]) -> list[Sequence[Parcel]]:
        """For each of the tensors, every rank's."""
        return list(zip(*self.exchange([pack(tensor) for tensor in tensors]), strict=True))

    def flatten(self, tensors: Sequence[Tensor]) -> None:
        """NCCL passes a list of equal tensors through one flat buffer."""
        if self.is_nccl and len({tensor.shape for tensor in tensors}) == 1:
            tensors[0].new_empty((len(tensors), *tensors[0].shape))


def _on(boxed: Any, tensors: Sequence[Tensor]) -> _Group:
    return _Group(boxed, tensors[0].get_device())


def _work(future: Any) -> Any:
    return C._distributed_c10d._create_work_from_future(future)


def _finished(result: Sequence[Tensor] = ()) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(list(result))
    return _work(future)


def _boxed(work: Any) -> Any:
    return work.boxed() if process_groups.has_boxes() else work


def _done(result: Sequence[Tensor] = ()) -> Any:
    return _boxed(_finished(result))


def _combined(parcels: Sequence[Parcel], combine: Callable[[list[Tensor]], Tensor]) -> Parcel:
    hosts = [parcel.host for parcel in parcels if parcel.host is not None]
    return Parcel(max(parcel.state for parcel in parcels), combine(hosts)) if len(hosts) == len(parcels) else NOTHING


def _reduced(parcels: Sequence[Parcel], boxed_op: Any) -> Parcel:
    name = process_groups.reduction(boxed_op)
    if name not in _FOLDS:
        return NOTHING
    total = _combined(parcels, lambda hosts: functools.reduce(_FOLDS[name], hosts))
    return _combined([total], lambda hosts: (hosts[0] / len(parcels)).to(hosts[0].dtype)) if name == "AVG" else total


def _slices(parcel: Parcel, lengths: Sequence[int]) -> list[Parcel]:
    if parcel.host is None:
        return [NOTHING] * len(lengths)
    return [Parcel(parcel.state, part) for part in parcel.host.split_with_sizes(list(lengths))]


def _deliver(parcels: Sequence[Parcel], targets: Sequence[Tensor]) -> None:
    with values.lock:
        for parcel, target in zip(parcels, targets, strict=True):
            unpack(parcel, target)


def _allreduce(tensors: list[Tensor], boxed: Any, op: Any, *_: Any) -> Any:
    if activity.in_backward and tensors[0].is_cuda and tensors[0].dim() == 1 and tensors[0].is_floating_point():
        roles.tag(tensors[0], "gradients", None)  # one of DDP's buckets
    _deliver([_reduced(column, op) for column in _on(boxed, tensors).columns(tensors)], tensors)
    return tensors, _done(tensors)


def _reduce(tensors: list[Tensor], boxed: Any, op: Any, root: int, *_: Any) -> Any:
    group = _on(boxed, tensors)
    columns = group.columns(tensors)
    if group.rank == root:
        _deliver([_reduced(column, op) for column in columns], tensors)
    return _done(tensors)


def _broadcast(tensors: list[Tensor], boxed: Any, root: int, *_: Any) -> Any:
    group = _on(boxed, tensors)
    sent = group.receive_from(root, tensors, tensors)
    if group.rank != root:
        _deliver(sent, tensors)
    return tensors, _done(tensors)


def _allgather(outputs: list[list[Tensor]], inputs: list[Tensor], boxed: Any, *_: Any) -> Any:
    group = _on(boxed, inputs)
    for column, targets in zip(group.columns(inputs), outputs, strict=True):
        group.flatten(targets)
        _deliver(column, targets)
    return outputs, _done(outputs[0])


def _allgather_coalesced(by_rank: list[list[Tensor]], inputs: list[Tensor], boxed: Any, *_: Any) -> Any:
    for parcels, targets in zip(_on(boxed, inputs).exchange(list(map(pack, inputs))), by_rank, strict=True):
        _deliver(parcels, targets)
    return _done()


def _allgather_flat(outputs: list[Tensor], inputs: list[Tensor], boxed: Any, *_: Any) -> Any:
    _deliver([_combined(column, torch.cat) for column in _on(boxed, inputs).columns(inputs)], outputs)
    return _done(outputs)


def _gather(outputs: list[list[Tensor]], inputs: list[Tensor], boxed: Any, root: int, *_: Any) -> Any:
    group = _on(boxed, inputs)
    [column] = group.columns(inputs)
    if group.rank == root:
        _deliver(column, outputs[0])
    return _done()


def _gather_flat(output: Tensor, tensor: Tensor, boxed: Any, root: int, *_: Any) -> Any:
    group = _on(boxed, [tensor])
    [column] = group.columns([tensor])
    if group.rank == root:
        _deliver([_combined(column, torch.cat)], [output])
    return output, _done([output])


def _scatter(outputs: list[Tensor], inputs: list[list[Tensor]], boxed: Any, root: int, *_: Any) -> Any:
    group = _on(boxed, outputs)
    sent = group.receive_from(root, outputs * group.size, inputs[0] if inputs else ())
    _deliver([sent[group.rank]], outputs)
    return outputs, _done(outputs)


def _reduce_scatter(outputs: list[Tensor], inputs: list[list[Tensor]], boxed: Any, op: Any, *_: Any) -> Any:
    group = _on(boxed, outputs)
    for target, parts in zip(outputs, inputs, strict=True):
        group.flatten(parts)
        _deliver([_reduced(group.columns(parts)[group.rank], op)], [target])
    return outputs, _done(outputs)


def _reduce_scatter_flat(outputs: list[Tensor], inputs: list[Tensor], boxed: Any, op: Any, *_: Any) -> Any:
    group = _on(boxed, outputs)
    for target, whole, column in zip(outputs, inputs, group.columns(inputs), strict=True):
        if not group.is_nccl:
            whole.clone()  # gloo reduces a copy of all of it
        _deliver([_slices(_reduced(column, op), [target.numel()] * group.size)[group.rank]], [target])
    return _done(outputs)


def _alltoall(outputs: list[Tensor], inputs: list[Tensor], boxed: Any, *_: Any) -> Any:
    group = _on(boxed, inputs)
    nccl.connect_all_pairs(group.name, inputs[0].get_device(), group.size)
    _deliver(group.columns(inputs)[group.rank], outputs)
    return outputs, _done(outputs)


def _alltoall_flat(output: Tensor, tensor: Tensor, boxed: Any, _rows_in: Any, rows_out: list[int], *_: Any) -> Any:
    group, row = _on(boxed, [tensor]), math.prod(tensor.shape[1:])
    nccl.connect_all_pairs(group.name, tensor.get_device(), group.size)
    lengths = [rows * row for rows in rows_out] or [tensor.numel() // group.size] * group.size
    mine = [parcels[group.rank] for parcels in group.exchange(_slices(pack(tensor), lengths))]
    _deliver([_combined(mine, torch.cat)], [output])
    return _done([output])


def _barrier(tensor: Tensor, boxed: Any, device_ids: list[int], *_: Any) -> Any:
    _Group(boxed, _HOST if tensor.is_cpu else next(iter(device_ids), None)).exchange([])
    return _done()


def _message_for(tensor: Tensor) -> Tensor:
    """The values, if they travel, then their state. Both ends arrive at the same length."""
    return torch.zeros(tensor.nbytes * transport.travels(tensor) + 1, dtype=torch.uint8, device="cpu")


def _doubt_peers(tensors: list[Tensor], boxed: Any, *_: Any) -> Any:
    """In place of a send or a receive, with no rank at the other end."""
    _on(boxed, tensors)
    text = "Ranks send to one another, as in a pipeline, so the others may need more than rank 0."
    session.doubt("world", text, where=frames.caller(), next="Run every rank: give --gpus in place of --world.")
    return _done()


def _send(tensors: list[Tensor], boxed: Any, peer: int, tag: int) -> Any:
    message, parcel = _message_for(tensors[0]), pack(tensors[0])
    message[-1] = parcel.state
    if parcel.host is not None:
        message[:-1] = parcel.host.view(torch.uint8)
    sending = _on(boxed, tensors).backend.send([message], peer, tag)

    def see_it_through() -> None:  # gloo drops a message that nobody waits for
        with contextlib.suppress(RuntimeError):
            sending.wait()

    threading.Thread(target=see_it_through).start()
    return _done()


def _receive(tensors: list[Tensor], boxed: Any, peer: int, tag: int) -> Any:
    message = _message_for(tensors[0])
    receiving = _on(boxed, tensors).backend.recv([message], peer, tag)
    future: Any = torch.futures.Future()

    def finish() -> None:
        try:
            receiving.wait()
            state = int(message[-1])
            _deliver([NOTHING if state == NOTHING.state else Parcel(state, message[:-1])], tensors)
        finally:  # also when the peer has gone, which the launcher reports
            future.set_result([])

    threading.Thread(target=finish, daemon=True).start()
    return _boxed(_work(future))


def _single(kernel: Callable[..., Any]) -> Callable[..., Any]:
    return lambda output, tensor, *rest: (output, kernel([output], [tensor], *rest))


_KERNELS: dict[str, Callable[..., Any]] = {
    "allreduce_": _allreduce,
    "allreduce_coalesced_": lambda *args: _allreduce(*args)[1],
    "reduce_": _reduce,
    "broadcast_": _broadcast,
    "allgather_": _allgather,
    "allgather_coalesced_": _allgather_coalesced,
    "allgather_into_tensor_coalesced_": _allgather_flat,
    "_allgather_base_": _single(_allgather_flat),
    "gather_": _gather,
    "gather_into_tensor_": _gather_flat,
    "scatter_": _scatter,
    "reduce_scatter_": _reduce_scatter,
    "reduce_scatter_tensor_coalesced_": _reduce_scatter_flat,
    "_reduce_scatter_base_": _single(_reduce_scatter_flat),
    "alltoall_": _alltoall,
    "alltoall_base_": _alltoall_flat,
    "barrier": _barrier,
    "send": _send,
    "recv_": _receive,
}


def kernels() -> dict[str, Callable[..., Any]]:
    return _KERNELS | (dict.fromkeys(("send", "recv_"), _doubt_peers) if session.settings.world else {})


@functools.cache
def install() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about overriding a kernel
        # A fake group leaves host tensors as they are, and pickled objects travel in those.
        keys = ("CUDA", "CPU") if session.settings.world else ("CUDA",)
        for (name, kernel), key in itertools.product(kernels().items(), keys):
            if process_groups.has_boxes() and ops.has_kernel(f"c10d::{name}", key):
                ops.register(f"c10d::{name}", kernel, key)
    process_groups.remember_reductions()
    # DDP would time the device in C++.
    provide(C._distributed_c10d.Logger, set_runtime_stats_and_log=ignore)
    group = C._distributed_c10d.ProcessGroup
    start, end = group._start_coalescing, group._end_coalescing
    provide(
        group,
        _start_coalescing=lambda self, device: None if device.type == "cuda" else start(self, device),
        _end_coalescing=lambda self, device: _finished() if device.type == "cuda" else end(self, device),
    )
