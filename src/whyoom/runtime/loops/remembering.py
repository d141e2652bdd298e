"""For a loop that must run whole: a model that is called again on the same shapes gives a stand-in for its result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from whyoom.runtime import values
from whyoom.runtime.device import meter
from whyoom.runtime.loops import net, sizes
from whyoom.runtime.loops.lanes import now
from whyoom.runtime.loops.survey import Survey
from whyoom.runtime.observe import tally
from whyoom.runtime.observe.activity import activity
from whyoom.runtime.process import patches

_TRIAL, _EVERY = 8, 64  # calls that are real: the first, and then one in so many


@dataclass
class _Calls:
    state: dict[Any, Any]  # the model's own numbers
    count: int = 0
    result: tuple[torch.Size, torch.dtype, torch.device] | None = None
    marks: tuple[int, int] = 0, 0  # in the tally, around the latest real call


_seen: dict[Any, _Calls] = {}


def install() -> None:
    patches.around(nn.Module, "__call__")(_call)


def _call(real: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    is_plain = not kwargs and all(type(each) is Tensor for each in args) and not torch.is_grad_enabled()
    if activity.module is not None or not is_plain or not any(net.is_spared(each.key) for each in now.loops):
        return real(module, *args, **kwargs)
    key = id(module), module.training, *((each.shape, each.dtype) for each in args)
    calls = _seen.get(key) or _seen.setdefault(key, _Calls(_state(module)))
    calls.count += 1
    if calls.result and calls.count % _EVERY:
        result = torch.empty(calls.result[0], dtype=calls.result[1], device=calls.result[2])
        values.forget(values.memory_of(result))
        tally.repeat(*calls.marks, times=1)
        return result
    level, start = meter.allocated(), tally.mark()
    result = real(module, *args, **kwargs)
    calls.marks = start, tally.mark()
    if calls.count == _TRIAL and type(result) is Tensor and result.is_cuda and result.is_floating_point():
        keeps_nothing = meter.allocated() - level < sizes.bytes_in(result) + 512
        if keeps_nothing and _state(module) == calls.state:
            calls.result = result.shape, result.dtype, result.device
    return result


def _state(module: nn.Module) -> dict[Any, Any]:
    return {path: place.value for path, place in Survey().look(None, module, is_whole=True).items()}
