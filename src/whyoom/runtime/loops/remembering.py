"""For a loop that cannot be leapt: a model that is called again on the same shapes gives a stand-in for its result."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from whyoom.core.units import MIB
from whyoom.runtime import values
from whyoom.runtime.device import meter
from whyoom.runtime.loops import gauge, net, sizes
from whyoom.runtime.loops.lanes import now
from whyoom.runtime.loops.survey import Survey
from whyoom.runtime.observe import tally
from whyoom.runtime.observe.activity import activity
from whyoom.runtime.process import patches
from whyoom.runtime.process.torch_compat.compiler import is_compiling

_TRIAL, _EVERY = 8, 64  # calls that are real: the first, and then one in so many


@dataclass
class _Calls:
    state: dict[Any, Any]  # the model's own numbers
    count: int = 0
    level: int = 0  # the highest at which it was really called
    result: tuple[torch.Size, torch.dtype, torch.device] | None = None
    marks: tuple[int, int] = 0, 0  # in the tally, around the latest real call


_seen: dict[Any, _Calls] = {}


@functools.cache
def install() -> None:
    patches.around(nn.Module, "__call__")(_call)


def _call(real: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if is_compiling() or activity.module is not None:
        return real(module, *args, **kwargs)
    is_plain = not kwargs and all(type(each) is Tensor for each in args) and not torch.is_grad_enabled()
    is_spared = any(net.is_spared(each.key) or each.index < net.spared_until(each.key) for each in now.loops)
    if not (is_plain and (is_spared or any(each.is_stalled for each in now.loops))):
        return real(module, *args, **kwargs)
    key = id(module), module.training, *((each.shape, each.dtype) for each in args)
    calls = _seen.get(key) or _seen.setdefault(key, _Calls(_state(module)))
    calls.count += 1
    if (level := meter.allocated() + gauge.total_owed()) < calls.level + MIB and calls.result and calls.count % _EVERY:
        result = torch.empty(calls.result[0], dtype=calls.result[1], device=calls.result[2])
        values.forget(values.memory_of(result))
        tally.repeat(*calls.marks, times=1)
        return result
    calls.level, before, start = max(level, calls.level), meter.allocated(), tally.mark()
    result = real(module, *args, **kwargs)
    calls.marks = start, tally.mark()
    if calls.count == _TRIAL and type(result) is Tensor and result.is_cuda and result.is_floating_point():
        keeps_nothing = meter.allocated() - before < sizes.bytes_in(result) + 512
        if keeps_nothing and (is_spared or values.state_of(result) != values.REAL) and _state(module) == calls.state:
            calls.result = result.shape, result.dtype, result.device
    return result


def _state(module: nn.Module) -> dict[Any, Any]:
    return {path: place.value for path, place in Survey().look(None, module, is_whole=True).items()}
