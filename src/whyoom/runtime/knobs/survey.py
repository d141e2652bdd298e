"""Tells the capture which modules are called, from where, on what, and whether they could work in slices."""

import contextlib
import re
import sys
import weakref
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from whyoom.core.capture.events import Callers, Cut, Module
from whyoom.core.errors import WhyoomError
from whyoom.remedies._guards import check_batch_norm
from whyoom.remedies._nested import leaves
from whyoom.remedies._rows import follow, output_objection
from whyoom.remedies._slicing import Slicer
from whyoom.remedies._state import draws, reaches_outside
from whyoom.runtime.device import meter
from whyoom.runtime.knobs import names, steps
from whyoom.runtime.observe import modules
from whyoom.runtime.observe.activity import ModuleName
from whyoom.runtime.process import frames, session

_MOST_TOLD, _MOST_CALLERS, _MOST_CHECKS = 1500, 500, 48
_CATCHES = re.compile(r"OutOfMemoryError|out of memory|is_oom_error|should_reduce_batch_size")
_LONG = 256  # a second dimension is worth slicing from this length on


def install() -> None:
    if not session.settings.accumulates:
        modules.tell(_Survey())
    steps.install()


class _Survey(modules.Observer):
    def __init__(self) -> None:
        self._callers: dict[tuple[str, ...], str] = {}
        self._largest: dict[tuple[int, bool], tuple[weakref.ref[nn.Module], int]] = {}
        self._objections: dict[object, tuple[str | None, bool]] = {}
        self._drawn: list[Any] = []  # the generators, as the outermost module was called
        self._passes = 0
        self._told = 0
        self._checks = session.settings.checks_slices
        self._busy = False

    def begins(self, module: nn.Module) -> str | None:
        """The id of the user's lines that led to this call of an outermost module."""
        if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            return None
        names.look_for(module)
        if not self._checks and meter.has_failed():  # no verdict of "fits" can suffer from the extra calls now
            self._checks = True
            self._largest.clear()
        self._passes += 1
        self._drawn = draws() if self._passes <= _MOST_CHECKS else []
        places = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            if frames.owners[frame.f_code.co_filename] == frames.USER:
                places.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            frame = frame.f_back
        key = tuple(places)
        if key not in self._callers and len(self._callers) < _MOST_CALLERS:
            self._callers[key] = str(len(self._callers))
            out: Any = session.writer()
            out.write(Callers(out.now(), self._callers[key], places, _catcher()))
        return self._callers.get(key)

    def returned(self, module: nn.Module, name: ModuleName, args: Any, kwargs: Any, result: Any) -> None:
        """A module is told of again when its input has grown by a tenth, with autograd on or off."""
        if self._busy or self._told >= _MOST_TOLD or not (module._modules or _is_the_users(module)):
            return
        first = args[0] if args and type(args[0]) is Tensor else next(iter(_on_card((args, kwargs))), None)
        if first is None or first.is_nested or not first.is_cuda:
            return
        key = id(module), torch.is_grad_enabled()
        reference, size = self._largest.get(key, (None, 0))
        if reference is not None and reference() is module and first.numel() * 10 <= size * 11:
            return
        self._largest[key] = weakref.ref(module), first.numel()
        self._told, self._busy = self._told + 1, True
        try:
            with contextlib.suppress(RuntimeError, ValueError, TypeError):  # as for tensors that have no plain shape
                self._tell(module, name, (args, kwargs), result)
        finally:
            self._busy = False

    def _tell(self, module: nn.Module, name: ModuleName, arguments: Any, result: Any) -> None:
        code, where = names.of(module) or (None, None)
        outputs = _on_card(result)
        followed = [cut for dim in (0, 1) if code and (cut := self._cut(module, name, arguments, result, dim))]
        has_dropout = any(getattr(layer, "p", 0) and layer.training for layer in module.modules() if _drops(layer))
        out: Any = session.writer()
        out.write(
            Module(
                out.now(),
                *name,
                code,
                where,
                sum(each.numel() * each.element_size() for each in _on_card(arguments)),
                sum(each.numel() * each.element_size() for each in outputs),
                any(each.requires_grad for each in outputs),
                has_dropout or any(is_random for _, is_random in followed),
                "_overridden" in vars(type(module)) or "forward" in vars(module),
                [cut for cut, _ in followed],
                reaches_outside(module),
                any(map(_has_state, module.modules())) or bool(self._drawn and self._drawn != draws()),
                type(module).__module__,
            )
        )

    def _cut(
        self, module: nn.Module, name: ModuleName, arguments: Any, result: Any, dim: int
    ) -> tuple[Cut, bool] | None:
        """With whether the module draws random numbers for its rows."""
        try:
            sliced = Slicer(1, dim).to_slice(module, module.forward, *arguments)
        except WhyoomError:
            return None
        first = next(iter(sliced.values()))
        rows = first.shape[dim]
        if rows < (_LONG if dim else 2) or (dim and first.dim() < 3):
            return None
        objection = _evident_objection(module, result, rows, dim)
        key = (
            type(module),
            module.training,
            dim,
            repr(module) if self._checks else "",
            tuple(each.dim() for each in sliced.values()),
        )
        # The outer modules return last, and matter most.
        has_time = len(self._objections) < _MOST_CHECKS * (1 + (name.path.count(".") < 2))
        if not objection and self._checks and key not in self._objections and has_time:
            self._objections[key] = follow(module, module.forward, arguments, sliced, dim)
        checked = bool(objection) or key in self._objections
        found, is_random = self._objections.get(key, (None, False))
        return {"dim": dim, "rows": rows, "checked": checked, "objection": objection or found}, is_random


def _catcher() -> str | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        words = (each for each in (*code.co_names, *code.co_consts) if isinstance(each, str) and len(each) < 40)
        if frames.owners[code.co_filename] != frames.PLUMBING and any(map(_CATCHES.search, words)):
            return f"{code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return None


def _evident_objection(module: nn.Module, result: Any, rows: int, dim: int) -> str | None:
    try:
        check_batch_norm(module)
    except WhyoomError:
        return "it has batch norm in training mode"
    if isinstance(module, torch.jit.ScriptModule):
        return "it is TorchScript"
    return output_objection(result, rows, dim)


def _on_card(tree: Any) -> list[Tensor]:
    return [leaf for _, leaf in leaves(tree) if isinstance(leaf, Tensor) and leaf.is_cuda]


def _drops(layer: nn.Module) -> bool:
    return isinstance(layer, nn.modules.dropout._DropoutNd)


def _has_state(layer: nn.Module) -> bool:
    """A buffer that has been written to since it was made, or that batch norm writes to unseen."""
    is_a_norm = isinstance(layer, nn.modules.batchnorm._NormBase) and layer.track_running_stats
    written = (each._version > 1 for each in layer._buffers.values() if each is not None and not each.is_inference())
    return layer.training and (is_a_norm or any(written))


def _is_the_users(module: nn.Module) -> bool:
    return not type(module).__module__.startswith("torch.")
