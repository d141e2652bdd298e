"""The operators whose values decide a size or stop a script, and those that move values across the bus."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from whyoom.runtime import values
from whyoom.runtime.device import books, transfers
from whyoom.runtime.device.library import CAPTURING, counters
from whyoom.runtime.device.results import Results
from whyoom.runtime.device.running import reading_count, running
from whyoom.runtime.process import frames
from whyoom.runtime.process.torch_compat.operators import Op
from whyoom.runtime.values import REAL, arguments, sizes


class Call(NamedTuple):
    op: Op
    request: Callable[..., Any]  # runs the real host code. With `follow=True`, what that calls gets values.
    results: Results
    args: Sequence[Any]
    kwargs: dict[str, Any]
    inputs: list[Tensor]

    def run(self, follow: bool = False) -> Any:
        result = self.request(follow)
        self.results.fill(self.args, self.kwargs, self.inputs, result)
        return result

    def request_for(self, count: int, follow: bool = False) -> Any:
        """When the host code reads back how large its result is."""
        with reading_count(count):
            return self.request(follow)

    def request_download(self) -> Any:
        running.is_downloading = True
        try:
            return self.request()
        finally:
            running.is_downloading = False


Special = Callable[[Call], Any]
_SPECIALS: dict[str, Special] = {}


def find(name: str) -> Special | None:
    return _SPECIALS.get(name)


def _special(*names: str) -> Callable[[Special], Special]:
    def enter(function: Special) -> Special:
        _SPECIALS.update(dict.fromkeys(names, function))
        return function

    return enter


# ---- Copies and reads ----


def note_read(memory: books.Memory) -> None:
    """The host has read integers, and they may be those of a kernel that never ran."""
    if memory.is_foreign and running.extension:
        running.extension_has_read = True
    elif memory.is_foreign:
        sizes.doubt("what follows from a compiled kernel's integers")


@_special("_local_scalar_dense")
def _item(call: Call) -> Any:
    tensor = call.args[0]
    if running.count is not None and tensor.dtype is not torch.bool:
        return running.count
    if not tensor.is_floating_point():
        note_read(books.memory_of(tensor))
    return transfers.item(tensor)


def _download(target: Tensor, source: Tensor) -> Tensor:
    if not source.is_floating_point():
        note_read(books.memory_of(source))
    return transfers.download(target, source) if target.is_cpu else target


@_special("copy_")
def _copy(call: Call) -> Any:
    target, source = call.args[:2]
    if not target.is_cuda:
        return _download(call.request_download(), source)
    result = call.request()
    if not (isinstance(source, Tensor) and transfers.copy_uncomputed(target, source)):
        call.results.fill(call.args, call.kwargs, call.inputs, result)
    elif books.any_foreign:
        books.memory_of(target).is_foreign = books.memory_of(source).is_foreign
    return result


@_special("_to_copy")
def _to_copy(call: Call) -> Any:
    device = call.kwargs.get("device")
    return call.run() if device is None or device.type == "cuda" else _download(call.request_download(), call.args[0])


@_special("equal")
def _equal(call: Call) -> Any:
    return call.request(True)


@_special("_is_all_true")
def _check(call: Call) -> Any:
    return transfers.pass_if_guessed(call.request(True))


@_special("all")
def _all(call: Call) -> Any:
    """Older versions of `torch.distributions` check with this."""
    result = call.run()
    if values.state_of(result) != REAL and frames.is_called_by("torch.distributions."):
        transfers.pass_if_guessed(result)
    return result


@_special("_assert_async", "_assert_async.msg")
def _assert(call: Call) -> None:
    transfers.assert_async(*call.args)


# ---- Writes ----


@_special("zero_", "fill_.Scalar")
def _fill(call: Call) -> Any:
    tensor = call.args[0]
    memory = books.memory_of(tensor)
    if counters[CAPTURING] or not values.covers(tensor, memory):
        return call.run()
    values.set_constant(memory, call.args[1] if len(call.args) > 1 else 0, tensor.dtype)
    memory.is_foreign = False
    return tensor


@_special("resize_", "resize_as_")
def _resize(call: Call) -> Any:
    tensor = call.args[0]
    old = books.memory_of(tensor)
    kept, fill, state = old.host, old.fill, old.state
    call.request()
    if (new := books.memory_of(tensor)) is not old and not running.call:
        new.state, new.fill = state, fill
        if kept is not None:
            moved = torch.zeros(new.size + 15 & ~15, dtype=torch.uint8, device="cpu")
            moved.untyped_storage()[: old.size].copy_(kept.untyped_storage()[: old.size])
            values.keep_values(new, moved)
    return tensor


@_special("_amp_foreach_non_finite_check_and_unscale_")
def _unscale(call: Call) -> None:
    """Finds no overflow, since a skipped step would hide the optimizer's state."""
    for gradient in call.args[0]:
        values.forget(books.memory_of(gradient))


@_special("_cudnn_rnn", "_cudnn_rnn_backward")
def _recurrent(call: Call) -> Any:
    """Values are computed without dropout, so its state, which is large and unknown, is no input."""
    at = 19 if call.op.name().endswith("backward") else 15
    args = (*call.args[:at], None, *call.args[at + 1 :])
    return call._replace(args=args, inputs=arguments.tensors_in(args)).run()


@_special("_cudnn_rnn_flatten_weight")
def _flatten(call: Call) -> Any:
    return call.request(True)


# ---- Sizes ----


@_special("nonzero", "nonzero.out")
def _nonzero(call: Call) -> Any:
    count, places, state = sizes.nonzero(call.args[0])
    result = call.request_for(count)
    sizes.give(result, places, state)
    return result


@_special("index.Tensor", "index.Tensor_out", "index_put", "index_put_", "_index_put_impl_", "_unsafe_index_put")
def _index(call: Call) -> Any:
    """A mask becomes indices inside, by `nonzero`. Some forms leave the values to what they call."""
    if not any(index is not None and index.element_size() == 1 for index in call.args[1]):
        return call.run()
    name = call.op._schema.name
    is_passed_on = "index_put" in name and ("_impl_" not in name or _is_filled_by_mask(call))
    return call.request(True) if is_passed_on else _run_with_masks(call)


def _is_filled_by_mask(call: Call) -> bool:
    """`x[mask] = 0` is `masked_fill_`, whose own call then sees to the values."""
    indices, value = call.args[1:3]
    accumulates = len(call.args) > 3 and call.args[3]
    return value.is_cpu and value.numel() == 1 and not accumulates and sum(each is not None for each in indices) == 1


def _run_with_masks(call: Call) -> Any:
    result = call.request(True)
    if all(values.state_of(each) < values.UNDECIDED for each in call.args[1] if each is not None):
        call.results.fill(call.args, call.kwargs, call.inputs, result)
    else:  # the host would select by stand-ins, and not everything
        call.results.forget_written(call.args, call.kwargs, call.inputs)
    return result


@_special("repeat_interleave.Tensor")
def _repeat(call: Call) -> Any:
    if call.kwargs.get("output_size") is not None:
        return call.run()
    sizes.note_repeats(call.args[0])
    total = int(values.on_host(call.args[0]).sum())
    result = call.request_for(total, follow=True)
    call.results.fill(call.args, call.kwargs, call.inputs, result)
    return result


@_special("_unique", "_unique2", "unique_consecutive", "unique_dim", "unique_dim_consecutive")
def _unique(call: Call) -> Any:
    parts, state = sizes.unique(call.op, *call.args, **call.kwargs)
    count = parts[0].shape[call.args[1]] if "dim" in call.op.name() else len(parts[0])
    found = call.request_for(count)
    if found[0].shape != parts[0].shape:  # it took its count from somewhere else
        return tuple(sizes.upload(part, call.args[0].device, state) for part in parts)
    for result, part in zip(found, parts, strict=True):
        sizes.give(result, part, state)
    return found
