"""Calls into compiled extensions. Their host code runs, and their kernels leave their results uncomputed.

Where an extension reads such a result back, it may size a tensor by it. Its CPU kernel, or a rule in
`integrations`, then supplies the values if the inputs are known. Otherwise the size is in doubt.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from importlib.machinery import ExtensionFileLoader
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from whyoom.core import libraries
from whyoom.runtime import values
from whyoom.runtime.device import books
from whyoom.runtime.device.library import LAUNCHES, counters
from whyoom.runtime.device.running import running
from whyoom.runtime.observe.extensions import loading
from whyoom.runtime.process import patches
from whyoom.runtime.process.torch_compat import kernels
from whyoom.runtime.process.torch_compat import operators as ops
from whyoom.runtime.process.torch_compat.kernels import Kernel
from whyoom.runtime.values import REAL, arguments, sizes
from whyoom.runtime.values.computing import GUESSED_FLOATS

_wrapped: set[str] = set()


def install() -> None:
    loading.when_found(lambda _: _wrap_operators())
    libraries.install("sizes")

    @patches.around(ExtensionFileLoader, "exec_module")
    def execute(real: Callable[..., None], loader: ExtensionFileLoader, module: ModuleType) -> None:
        real(loader, module)
        if loading.has_kernels(loader.path):
            for name, function in list(vars(module).items()):
                if isinstance(function, BuiltinFunctionType):
                    patches.wrap(module, name, functools.partial(_function, name))


def _function(name: str, real: Callable[..., Any]) -> Callable[..., Any]:
    if rule := next(filter(None, (find(name) for find in libraries.registered("kernels"))), None):
        return lambda *args, **kwargs: _call(name, real, rule, args, kwargs, must_compute=True)
    return lambda *args, **kwargs: _call(name, real, real, args, kwargs)


def _wrap_operators() -> None:
    new = [name for name in ops.with_compiled_kernel("CUDA") if name not in _wrapped]
    _wrapped.update(new)
    kernels.wrap(((name, functools.partial(_operator, name)) for name in new), "CUDA")


def _operator(name: str, real: Kernel) -> Kernel:
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        on_device = functools.partial(real, keys)
        if name == "torchvision::nms":  # with stand-ins, its CPU kernel would keep too few
            _run(name, on_device, args, kwargs)
            return sizes.nms(*args, **kwargs)
        is_small = all(each.numel() <= GUESSED_FLOATS for each in arguments.tensors_in(args))
        return _call(name, on_device, ops.find(name), args, kwargs, compute=is_small and ops.has_kernel(name, "CPU"))

    return kernel


def _call(
    name: str,
    on_device: Callable[..., Any],
    on_host: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    compute: bool = False,
    must_compute: bool = False,
) -> Any:
    inputs = arguments.tensors_in((*args, *kwargs.values()))
    if running.extension or running.is_opaque or any(each.layout != torch.strided for each in inputs):
        return on_device(*args, **kwargs)
    before = {id(each): (each, *_values_of(each)) for each in inputs if each.is_cuda}
    result, has_read = _run(name, on_device, args, kwargs)
    has_read |= must_compute
    is_known = bool(before) and all(state == REAL for _, state, _, _ in before.values())
    if (has_read or compute) and is_known:
        with contextlib.suppress(_NoCpuKernel), values.lock:
            return _take_over(result, _on_cpu(on_host, args, kwargs, before), inputs)
    if has_read:
        sizes.doubt(f"the result of {name}")
    return result


def _run(name: str, call: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, bool]:
    books.settle()
    running.extension, running.extension_has_read = name, False
    try:
        return call(*args, **kwargs), running.extension_has_read
    finally:
        running.extension = None
        books.settle(name)


def _values_of(tensor: Tensor) -> tuple[int, Tensor | None, Any]:
    memory = books.memory_of(tensor)
    return memory.state, memory.host, memory.fill


class _NoCpuKernel(Exception):
    pass


def _on_cpu(call: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], before: dict[int, Any]) -> Any:
    """Its result. What it writes to its arguments becomes their values."""
    if not all(values.has_room(each.nbytes, each.dtype) for each, *_ in before.values()):
        raise _NoCpuKernel
    hosts: dict[int, Tensor] = {}
    for key, (tensor, state, host, fill) in before.items():
        then = books.Memory(-1, books.memory_of(tensor).size, None, 0)
        then.state, then.host, then.fill = state, host, fill
        hosts[key] = values.readable(tensor, then).detach().clone(memory_format=torch.contiguous_format)
        values.keep_values(then, host)  # for the budget, in case reading made some
    host_args, host_kwargs = arguments.map_tensors(lambda each: hosts.get(id(each), each), args, kwargs)
    launches = counters[LAUNCHES]
    try:
        computed = call(*host_args, **host_kwargs)
    except (RuntimeError, TypeError, ValueError):
        raise _NoCpuKernel from None
    if counters[LAUNCHES] != launches:  # it took the host's addresses for the device's
        raise _NoCpuKernel
    for key, (tensor, *_) in before.items():
        memory = books.memory_of(tensor)
        if hosts[key].shape == tensor.shape and 0 not in tensor.stride():
            values.writable(tensor, memory).copy_(hosts[key])
            memory.state, memory.is_foreign = REAL, False
    return computed


def _take_over(result: Any, computed: Any, inputs: list[Tensor]) -> Any:
    """The device's result with the host's values, and the host's sizes where they differ."""
    if isinstance(result, list | tuple) and isinstance(computed, list | tuple) and len(result) == len(computed):
        return type(result)(_take_over(*pair, inputs) for pair in zip(result, computed, strict=True))
    if computed is None:
        return result
    if not (isinstance(result, Tensor) and result.is_cuda and isinstance(computed, Tensor)):
        return computed
    if any(result is each for each in inputs):
        return result
    if result.shape != computed.shape:
        resized: Any = sizes.upload(computed.clone(), result.device, REAL)
        resized.whyoom_buffer = result._base  # where the real one is part of a larger buffer, that stays too
        return resized
    sizes.give(result, computed.clone(), REAL)
    books.memory_of(result).is_foreign = False
    return result
