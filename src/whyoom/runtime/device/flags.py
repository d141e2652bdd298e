"""What decides an operator's time and its requests, beside its tensors' shapes."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from whyoom.runtime.device.library import CAPTURING, counters
from whyoom.runtime.process.torch_compat.operators import C, Op

Flags = Callable[[Sequence[Any], dict[str, Any], list[Tensor]], tuple[str, ...]]

_TELLING = ("transposed", "is_causal", "training", "train")
_HAS_PRODUCTS = re.compile(r"convolution|rnn|mm(_|$)")
_CUDNN_SWITCHES = re.compile("_get_cudnn_(enabled|benchmark|deterministic|depthwise_kernel)")
_CUBLAS_SWITCHES = re.compile("_get_blas_preferred_backend|_get_cublaslt_prefer_.*|_cuda_tunableop_is_enabled")


def reader(op: Op, label: str) -> Flags | None:
    """None for most operators."""
    if label in ("copy_", "_to_copy"):
        return _crossing
    telling = [(at, each.name) for at, each in enumerate(op._schema.arguments) if each.name in _TELLING]
    library = _HAS_PRODUCTS.search(label) and ("cublas" if "mm" in label else "cudnn")

    def flags(args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor]) -> tuple[str, ...]:
        found = tuple(name for at, name in telling if (args[at] if at < len(args) else kwargs.get(name)))
        return (*found, "tf32") if library and inputs[0].dtype is torch.float32 and _allows_tf32(library) else found

    return flags if telling or library else None


def switches(name: str) -> Callable[[], tuple[Any, ...]]:
    """Reads the settings that this operator's host code may go by."""
    own = [C._get_deterministic_algorithms, torch.is_grad_enabled, torch.get_default_dtype]
    if found := re.search("conv|cudnn|batch_norm|(mm)(_|\\.|$)", name):
        library, names = ("cublas", _CUBLAS_SWITCHES) if found[1] else ("cudnn", _CUDNN_SWITCHES)
        own += (lambda: _allows_tf32(library)), *(getattr(C, each) for each in filter(names.fullmatch, dir(C)))
    device, stream, casts = C._cuda_getDevice, C._cuda_getCurrentRawStream, torch.is_autocast_enabled
    kind = (lambda: C.get_autocast_dtype("cuda")) if hasattr(C, "get_autocast_dtype") else C.get_autocast_gpu_dtype
    return lambda: (at := device(), stream(at), counters[CAPTURING], casts() and kind(), *[f() for f in own])


def _crossing(_: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor]) -> tuple[str, ...]:
    device = kwargs.get("device")
    on_host = inputs[0].is_cpu or inputs[-1].is_cpu or (device is not None and device.type == "cpu")
    if not on_host:
        return ()
    return ("host", "aside") if torch.cuda.current_stream().stream_id else ("host",)


def _allows_tf32(library: str) -> bool:
    if hasattr(C, "_get_fp32_precision_getter"):  # from torch 2.9, where the older question can raise
        return bool(C._get_fp32_precision_getter("cuda", "matmul" if library == "cublas" else "conv") == "tf32")
    return bool(C._get_cublas_allow_tf32() if library == "cublas" else C._get_cudnn_allow_tf32())
