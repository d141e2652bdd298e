"""Puts Python in front of PyTorch's own kernels, without changing how operators are taken apart.

From torch 2.9 a kernel can be fetched and registered over. Before that, Python goes on the spare `Fake` dispatch key,
which backward inherits and each new thread is given. A `TorchDispatchMode` is no alternative: it changes composites.
"""

import functools
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from whyoom.runtime.process import patches
from whyoom.runtime.process.torch_compat import operators as ops
from whyoom.runtime.process.torch_compat.operators import C

Kernel = Callable[..., Any]  # takes the dispatch keys, which it only passes on, then the operator's arguments
Around = Callable[[Kernel], Kernel]

CAN_FETCH = hasattr(C, "_dispatch_get_computed_kernel_for_dispatch_key")
_KEYS = C.DispatchKey
_SPARE: Any = None if CAN_FETCH else C._dispatch_key_parse("Fake")
_PLAIN = (Tensor, torch.nn.Parameter)

# Where it exists, a guard under which calls do not come back into Python at all.
unseen: Callable[[], Any] | None = _SPARE and functools.partial(C._ExcludeDispatchKeyGuard, C.DispatchKeySet(_SPARE))

_on_spare_key: dict[str, dict[str, Kernel]] = {}  # by operator and device


def start() -> None:
    """Call in the thread that imports torch, outside any operator."""
    if CAN_FETCH:
        return
    _spare_fallback().fallback_fallthrough("Fake")
    C._dispatch_tls_set_dispatch_key_included(_SPARE, True)

    @patches.around(threading.Thread, "_bootstrap_inner")
    def begin(run: Callable[..., None], thread: threading.Thread) -> None:
        C._dispatch_tls_set_dispatch_key_included(_SPARE, True)
        run(thread)


def wrap(kernels: Iterable[tuple[str, Around]], key: str) -> None:
    """`key` is "CPU", "CUDA" or a kind of CUDA tensor such as "SparseCUDA"."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about overriding a kernel
        for name, around in kernels:
            if CAN_FETCH:
                ops.register(name, around(_fetch(name, key)), key, with_keyset=True)
            else:
                _wrap_on_spare_key(name, around, key)


def wrap_for_now(name: str, around: Around) -> Callable[[], None]:
    """For an operator with no CPU kernel of its own. Returns the call that undoes it."""
    if not CAN_FETCH:
        _wrap_on_spare_key(name, around, "CPU")
        return lambda: _on_spare_key[name].__delitem__("CPU")
    library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    library.m.impl(name, "CPU", around(_fetch(name, "CPU")), True)
    return library._destroy  # type: ignore[no-any-return]


def is_making_from_data() -> bool:
    """Whether `torch.tensor` may be at work, which shuts the spare key out."""
    return not CAN_FETCH and C._dispatch_tls_is_dispatch_key_excluded(_SPARE)


def _empty_strided(shape: Any, strides: Any, dtype: torch.dtype) -> Any:
    return _direct(ops.aten.empty_strided.default, "CUDA")(shape, strides, dtype=dtype, device="cuda")


empty_strided = getattr(C._dynamo.guards, "_empty_strided_cuda", _empty_strided)  # without the dispatcher


def _fetch(name: str, key: str) -> Kernel:
    qualified = name if "::" in name else f"aten::{name}"
    return C._dispatch_get_computed_kernel_for_dispatch_key(qualified, getattr(_KEYS, key)).call_boxed  # type: ignore[no-any-return]


# ---- Before torch 2.9 ----


@functools.cache
def _spare_fallback() -> Any:
    return C._dispatch_library("IMPL", "_", "Fake")


def _wrap_on_spare_key(name: str, around: Around, key: str) -> None:
    find = functools.cache(lambda: ops.find(name))
    is_dense = key in ("CPU", "CUDA")

    def real(_: None, *args: Any, **kwargs: Any) -> Any:
        return _direct(find(), key)(*args, **kwargs) if is_dense else _unseen(find(), args, kwargs)

    if name not in _on_spare_key:
        _on_spare_key[name] = {}
        ops.register(name, functools.partial(_choose, find, _on_spare_key[name]), "Fake")
    _on_spare_key[name][key if is_dense else "other"] = around(real)


def _choose(find: Callable[[], ops.Op], kernels: dict[str, Kernel], /, *args: Any, **kwargs: Any) -> Any:
    """What the dispatcher would do below the spare key."""
    place = _place((*args, *kwargs.values()) if kwargs else args, "CPU")
    if C._dispatch_tls_is_dispatch_key_excluded(_KEYS.Python):
        place = "elsewhere" if place == "Python" else place
    elif C._len_torch_dispatch_stack():
        place = "Python"
    if kernel := kernels.get(place):
        return kernel(None, *ops.with_numbers_as_tensors(find(), args), **kwargs)
    if place == "Python" or (place == "CPU" and _makes_large_tensors(find())):  # what these call matters too
        return _direct(find(), place)(*ops.with_numbers_as_tensors(find(), args), **kwargs)
    return _unseen(find(), args, kwargs)


@functools.cache
def _makes_large_tensors(op: ops.Op) -> bool:
    return op._schema.name == "aten::clone" or any(argument.name == "device" for argument in op._schema.arguments)


@functools.cache
def _direct(op: ops.Op, key: str) -> Callable[..., Any]:
    """The kernel that serves this key. What it calls in its turn comes by the spare key again."""
    if key != "Python":
        key = next((each for each in (key, *ops.SHARED_CODE) if ops.has_kernel(op.name(), each)), "")
    if not key:
        return lambda *args, **kwargs: _unseen(op, args, kwargs)  # for torch's own error
    return functools.partial(op._op_dk, C._dispatch_key_parse(key))


def _unseen(op: ops.Op, args: Any, kwargs: dict[str, Any]) -> Any:
    assert unseen is not None
    with unseen(), ops.below_autograd():
        return op._op(*ops.with_numbers_as_tensors(op, args), **kwargs)


def _place(given: Iterable[Any], place: str) -> str:
    """ "CPU" or "CUDA" for dense tensors, "other" for sparse or nested ones on a card, "Python", or "elsewhere"."""
    for value in given:
        found = "CPU"
        if isinstance(value, Tensor):
            if type(value) not in _PLAIN and C._dispatch_keys(value).has(_KEYS.Python):
                return "Python"
            is_dense = value.layout is torch.strided and not (value.is_nested or value.is_quantized)
            found = (
                ("CUDA" if is_dense else "other")
                if value.is_cuda
                else "CPU"
                if is_dense and value.is_cpu
                else "elsewhere"
            )
        elif type(value) is list and value and not isinstance(value[0], int | float):
            found = _place(value, place)
        elif type(value) is torch.device:
            found = {"cpu": "CPU", "cuda": "CUDA"}.get(value.type, "elsewhere")
        elif type(value) is torch.layout and value is not torch.strided:
            found = "elsewhere"
        if _RANKS[found] > _RANKS[place]:
            place = found
    return place


_RANKS = {"CPU": 0, "CUDA": 1, "other": 2, "elsewhere": 3, "Python": 4}
