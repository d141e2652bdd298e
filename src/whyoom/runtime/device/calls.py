"""Stands before every CUDA operator: runs its real host code, has its requests written down, then sees to the values.

What an operator calls in its turn is normally passed over. But some read a result back to size another, and then those
inner calls need values too. Such an operator is found out at its first read, and run again with them followed.
"""

import contextlib
import functools
import re
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from whyoom.core.capture.events import Origin
from whyoom.core.units import MIB
from whyoom.runtime import values
from whyoom.runtime.device import books, cards, flags, repeats, results, special
from whyoom.runtime.device.library import NOTABLE, counters
from whyoom.runtime.device.running import reading_count, running
from whyoom.runtime.observe import tally
from whyoom.runtime.observe.activity import activity
from whyoom.runtime.process import session
from whyoom.runtime.process.torch_compat import kernels
from whyoom.runtime.process.torch_compat import operators as ops
from whyoom.runtime.process.torch_compat.allocator import address_of
from whyoom.runtime.process.torch_compat.kernels import Kernel
from whyoom.runtime.process.torch_compat.operators import C, cuda
from whyoom.runtime.values import lock, sparse
from whyoom.runtime.values.arguments import tensors_in

_FAILED_CHECK = (RuntimeError, IndexError, ValueError)
_NUMBERS = frozenset((bool, int, float, complex))
# These change only what a tensor points at, or never reach a kernel with tensors that Python can pass back.
_LEFT_ALONE = re.compile(
    r"(set_|is_|sym_|_unsafe_view|unsafe_split|record_stream|_reshape_alias|_new_zeros_with|_has_|_pin_memory|_lazy_clone"
    r"|_efficientzerotensor|pow\.Tensor_Tensor_out|_assert_(scalar|tensor)|_print|_fw_primal|_make_dual|_nested_(view|get))"
)
_VIEWS_IN_PLACE = {"as_strided_", "squeeze_", "unsqueeze_", "t_", "transpose_", "detach_", "_coalesced_"}
_INSTANT = re.compile("empty|resize_|_use_cudnn|_choice|lift_fresh")  # they launch nothing
_SPARSE, _CONVERTS = ("SparseCUDA", "SparseCsrCUDA"), sparse.CONVERSIONS.match
_grad_enabled, _tracer = torch.is_grad_enabled, C._get_tracing_state


def install() -> None:
    dense = {name for key in ("CUDA", *ops.SHARED_CODE) for name in ops.with_kernel(key)}
    for key, names in (("CUDA", dense), ("NestedTensorCUDA", ops.with_kernel("NestedTensorCUDA"))):
        watched = sorted(filter(_is_watched, names))
        kernels.wrap(((name, functools.partial(_before, name, key == "CUDA")) for name in watched), key)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about overriding a kernel
        for key in ("CUDA", *_SPARSE):
            for name in filter(_CONVERTS, dense) if key == "CUDA" else ops.with_kernel(key):
                if "::" not in name and (key == "CUDA" or not sparse.only_arranges(ops.find(name))):
                    ops.register(name, functools.partial(_on_sparse, name), key)
    if not kernels.CAN_FETCH:
        kernels.wrap([("lift_fresh", _after_making_from_data)], "CUDA")


def _on_sparse(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Their host code reads most of its sizes back, or leaves them to cuSPARSE."""
    is_opaque, running.is_opaque = running.is_opaque, False
    if not running.call:
        tally.count_foreign(books.last_site, sum(x.nbytes for x in tensors_in(args) if x.layout is torch.strided))
    try:
        return sparse.through_host(ops.find(name), *args, **kwargs)
    finally:
        running.is_opaque = is_opaque


def _is_watched(name: str) -> bool:
    if "::" in name or _LEFT_ALONE.match(name) or _CONVERTS(name):
        return False
    if ops.has_kernel(name, "CompositeImplicitAutograd") and not ops.has_kernel(name, "CUDA"):
        return False
    packet, _, overload = name.partition(".")
    returns = str(C._get_schema(f"aten::{packet}", overload)).rpartition(" -> ")[2]
    return "(a)" not in returns and packet not in _VIEWS_IN_PLACE


def _before(name: str, is_dense: bool, real: Kernel) -> Kernel:
    operator: Operator | None = None  # looking one up is slow, and a script uses few of them

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal operator
        if operator is None:
            operator = Operator(name, is_dense, real)
        if not running.is_opaque:
            with lock:
                return operator.run(keys, args, kwargs)
        result = real(keys, *_with_stand_ins(args, operator.number_slots), **kwargs)
        if operator.makes_blank and type(result) is Tensor and result.nbytes >= MIB and result.is_cuda:
            books.shapes[address_of(result)] = result.shape, result.dtype
        return result

    return kernel


def _with_stand_ins(args: Sequence[Any], slots: list[int]) -> Sequence[Any]:
    """A kernel takes no number in a tensor's place. Since it will not run, any number of that type will do."""
    for slot in slots:
        if slot < len(args) and type(args[slot]) in _NUMBERS:
            other = next(each for each in args if isinstance(each, Tensor))
            args = (*args[:slot], _one(torch.result_type(other, args[slot])), *args[slot + 1 :])
    return args


@functools.cache
def _one(dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False), ops.below_everything():
        return torch.ones((), dtype=dtype, device="cpu")


def _after_making_from_data(real: Kernel) -> Kernel:
    def kernel(keys: Any, tensor: Tensor) -> Any:
        with lock:
            books.enter("_to_copy", "upload", (tensor,))
        return real(keys, tensor)

    return kernel


class Operator:
    def __init__(self, name: str, is_dense: bool, real: Kernel) -> None:
        self.op = op = ops.find(name)
        self.label, self.number_slots, self._real = name.partition(".")[0], ops.number_slots(op), real
        self._is_dense = is_dense = is_dense and not re.search("nested|sparse|quantize", name)
        self.results = results.Results(op) if is_dense else results.NeverComputed(op)
        self.makes_blank = is_dense and "empty" in name and self.results.is_factory
        self._special = special.find(name) if is_dense else None
        self._is_dynamic = torch.Tag.dynamic_output_shape in op.tags
        self._is_followed = self._is_dynamic and not self._special
        self._is_strict = session.settings.raise_oom
        self._flags, self._takes_time = flags.reader(op, self.label), is_dense and not _INSTANT.search(name)
        # Nothing stands in for host code that writes, draws, keeps plans of its own, or may meet a full card.
        is_own = torch.Tag.nondeterministic_seeded in op.tags or re.search("fft|linalg|cholesky|solve", name)
        self._only_makes = not (op._schema.is_mutable or is_own or self._is_strict)
        self._may_repeat, self._switches = is_dense and (self._only_makes or not self._special), flags.switches(name)
        # Optimizers pass new factors at each step, which size no result.
        self._minds_floats = not re.match(r"_(foreach|fused)_\w+_\b|(_foreach_)?(add|addc...|sub|mul|div)_?\b", name)
        self._entered: books.Entered | None = None  # by the last call, if it read nothing

    def run(self, keys: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if (tracer := _tracer()) is not None:
            return self._run_traced(tracer, keys, args, kwargs)
        if self._is_strict:
            cards.see_other_processes()
        if counters[NOTABLE] > books.read:
            books.settle()
        given, self._entered = (*args, *kwargs.values()) if kwargs else args, None
        if running.call or self._is_followed or not self._may_repeat:
            inputs, key, repeat = tensors_in(given), None, None
        else:
            inputs, parts = [], [self, activity.phase, activity.in_backward, books.any_foreign, *kwargs]
            repeats.describe(given, parts, inputs, self._minds_floats)
            repeat = repeats.known.repeats.get(key := (*parts, *self._switches()))
        call = repeat.request if repeat and repeat.steps else functools.partial(self.call, keys, args, kwargs, inputs)
        fill, number = (repeat.fill, repeat.call) if repeat else (self.results.fill, None)
        if self._special is not None:
            result = self._special(special.Call(self.op, call, self.results, args, kwargs, inputs))
        else:
            result = call()
            later = fill and fill(args, kwargs, inputs, result)
        if number is not None:
            tally.again(books.last_site, number)
        elif self._takes_time and not running.call:
            said = self._flags(args, kwargs, inputs) if self._flags else ()
            number = tally.count(books.last_site, self.label, inputs, result, said)
        if key and not repeat and self._entered and repeats.is_second(key, inputs):
            repeats.known.repeats[key] = repeat = repeats.Repeat(number, fill)
            # Unless it is known to be new, a result may lie in an older block.
            if (self._only_makes and repeat.plan(*self._entered, result)) or self.op._schema.is_mutable:
                repeat.fill = None if self._special else later
        return result

    def _run_traced(self, tracer: Any, *arguments: Any) -> Any:
        """`torch.jit.trace` must see what the host code calls, and nothing of ours: it makes each size a tensor."""
        real = self._real
        self._real = functools.partial(ops.with_tracer, tracer, real)
        try:
            return ops.with_tracer(None, self.run, *arguments)
        finally:
            self._real = real

    def call(
        self, keys: Any, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor], follow: bool = False
    ) -> Any:
        """Make the requests. With `follow`, what the operator calls in its turn is seen, and gets values."""
        if not (follow or self._is_followed):
            try:
                result = self._request(keys, args, kwargs, inputs, follow=False)
                if not running.has_read:
                    return result
                del result
            except _FAILED_CHECK:
                if not running.has_read:
                    raise
            self._is_followed = True
        try:
            return self._request(keys, args, kwargs, inputs, follow=True)
        except cuda.OutOfMemoryError:
            raise
        except _FAILED_CHECK:
            if follow or self._is_dynamic or all(values.state_of(each) == values.REAL for each in inputs):
                raise
        return self._despite_its_checks(keys, args, kwargs, inputs)

    def _despite_its_checks(self, keys: Any, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor]) -> Any:
        """Stand-ins have failed a check on the input. Such a check reads a flag, which is either clear or set."""
        with contextlib.suppress(*_FAILED_CHECK):
            return self._request(keys, args, kwargs, inputs, follow=False)
        with reading_count(1):
            return self._request(keys, args, kwargs, inputs, follow=False)

    def _request(
        self, keys: Any, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor], follow: bool
    ) -> Any:
        outer, result = running.call, None
        label, origin = (outer[2], outer[3]) if outer else (self.label, self._origin(inputs))
        args = _with_stand_ins(args, self.number_slots)
        if follow:
            running.is_dynamic = self._is_dynamic
        running.call, running.is_opaque, running.has_read = (self.label, args, label, origin), not follow, False
        try:
            if follow or kernels.unseen is None:
                result = self._real(keys, *args, **kwargs)
            else:
                with kernels.unseen():
                    result = self._real(keys, *args, **kwargs)
            return result
        finally:
            running.call, running.is_opaque = outer, False
            made = () if not self._is_dense else (result,) if type(result) is Tensor else tensors_in((result,))
            entered = books.enter(label, origin, made) if counters[NOTABLE] > books.read else ([], [])
            reads = follow or running.has_read or running.is_downloading or running.count is not None
            self._entered = None if reads else entered

    def _origin(self, inputs: list[Tensor]) -> Origin:
        if self.label == "_to_copy" and inputs[0].is_cpu:
            return "upload"
        if activity.in_backward:
            return "backward"
        if not inputs or self.results.is_factory:
            return "factory"
        if _grad_enabled():
            for tensor in inputs:
                if tensor.requires_grad:
                    return "graph"
        return "op"
