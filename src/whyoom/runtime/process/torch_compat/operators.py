"""Finding operators, and registering kernels for them."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

C: Any = torch._C
cuda: Any = torch.cuda
aten: Any = torch.ops.aten

below_autograd: Any = getattr(C, "_AutoDispatchBelowADInplaceOrView", C._AutoDispatchBelowAutograd)

Op = Any  # an OpOverload

SHARED_CODE = ("CompositeExplicitAutogradNonFunctional", "CompositeExplicitAutograd")  # keys that serve any device

_WIDEST: dict[type, torch.dtype | None] = {bool: None, int: None, float: torch.float64, complex: torch.complex128}
_ARITHMETIC = re.compile(r"(add|sub|mul|div|floor_divide|copy)_?|_to_copy")


def find(name: str) -> Op:
    """The operator called "add.Tensor" or "torchvision::nms"."""
    namespace, _, rest = name.rpartition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace or "aten"), packet), overload or "default")


def name_of(op: Op) -> str:
    name: str = op.name()
    return name.removeprefix("aten::")


def has_kernel(name: str, key: str) -> bool:
    qualified = name if "::" in name else f"aten::{name}"
    return bool(C._dispatch_has_kernel(qualified) and C._dispatch_has_kernel_for_dispatch_key(qualified, key))


def with_kernel(key: str) -> list[str]:
    return [name.removeprefix("aten::") for name in C._dispatch_get_registrations_for_dispatch_key(key)]


def with_compiled_kernel(key: str) -> list[str]:
    """The operators that extensions have registered from C++."""
    foreign = re.compile(
        r"(?!(c10d|_c10d|quantized|_quantized|symm_mem|_inductor|inductor|fsdp|sparse|prim)\w*::)\w+::"
    )
    in_python = re.compile(rf"^{key}: registered at (.*\.py|/dev/null)", re.MULTILINE)
    return [name for name in with_kernel(key) if foreign.match(name) and not in_python.search(C._dispatch_dump(name))]


def register(name: str, kernel: Callable[..., Any], key: str, *, with_keyset: bool = False) -> None:
    # Library.impl checks each call against all earlier ones, which over a thousand operators slows every worker.
    library(name.rpartition("::")[0] or "aten").m.impl(name, key, kernel, *[True] * with_keyset)


@functools.cache  # a registration lasts as long as its library
def library(namespace: str) -> Any:
    return torch.library.Library(namespace, "IMPL")  # type: ignore[no-untyped-call]


@functools.cache
def number_slots(op: Op) -> list[int]:
    """Where C++ may pass a number as a tensor. It reaches Python bare, and most operators will not take it back so."""
    slots = [at for at, argument in enumerate(op._schema.arguments) if str(argument.type) == "Tensor"]
    return slots if len(slots) > 1 else []


def with_numbers_as_tensors(op: Op, args: Sequence[Any]) -> Sequence[Any]:
    if not _takes_numbers(op):
        for slot in number_slots(op):
            if slot < len(args) and type(args[slot]) in _WIDEST:
                other = next((each for each in args if isinstance(each, torch.Tensor)), None)
                dtype = None if other is None else torch.result_type(other, args[slot])
                number = torch.tensor(args[slot], device="cpu", dtype=_WIDEST[type(args[slot])]).to(dtype=dtype)
                args = (*args[:slot], number, *args[slot + 1 :])
    return args


def rewrapping(op: Op, call: Callable[..., Any]) -> Callable[..., Any]:
    """`call`, for arguments that a kernel has received."""
    if not number_slots(op) or _takes_numbers(op):
        return call
    return lambda *args, **kwargs: call(*with_numbers_as_tensors(op, args), **kwargs)


@functools.cache
def _takes_numbers(op: Op) -> bool:
    name = op._schema.name.removeprefix("aten::")
    return bool(getattr(C, "_should_allow_numbers_as_tensors", _ARITHMETIC.fullmatch)(name))


@contextmanager
def below_everything() -> Iterator[None]:
    """Calls go straight to their kernels, unseen by autograd, autocast, vmap and the script's modes."""
    with ExitStack() as stack:
        for guard in (below_autograd, C._DisableAutocast, C._DisableFuncTorch,
                      C._DisableTorchDispatch, C.DisableTorchFunction):  # fmt: skip
            stack.enter_context(guard())
        yield


def with_tracer(tracer: Any, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call with this state of `torch.jit.trace`, or with none."""
    before = C._get_tracing_state()
    C._set_tracing_state(tracer)
    try:
        return call(*args, **kwargs)
    finally:
        C._set_tracing_state(before)


@contextmanager
def autograd_let_in() -> Iterator[None]:
    """Inside a kernel, which runs below autograd."""
    keys = [C.DispatchKey.AutogradFunctionality, C.DispatchKey.ADInplaceOrView]
    excluded = [key for key in keys if C._dispatch_tls_is_dispatch_key_excluded(key)]
    for key in excluded:
        C._dispatch_tls_set_dispatch_key_excluded(key, False)
    try:
        with torch.enable_grad():
            yield
    finally:
        for key in excluded:
            C._dispatch_tls_set_dispatch_key_excluded(key, True)
