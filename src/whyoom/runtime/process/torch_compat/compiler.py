"""The insides of Dynamo and Inductor."""

import gc
import os
import re
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import torch

from whyoom import core
from whyoom.runtime.process import patches
from whyoom.runtime.process.imports import after_import
from whyoom.runtime.process.torch_compat.operators import C

is_compiling: Callable[[], bool] = (
    getattr(getattr(torch, "compiler", None), "is_compiling", None) or torch._utils.is_compiling
)
is_tracing: Callable[[], bool] = getattr(C, "_is_tracing", bool)  # the tracer is on its way out of torch

_OURS = core.PACKAGE + os.sep
_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)')
_ATTRIBUTE = re.compile(r"\['([^']+)'\]|\[(\d+)\]|\.(\w+)|'(\d+)'")


class Source(NamedTuple):
    """Where the compiler says that a buffer comes from."""

    op: str
    frames: list[tuple[str, int, str]]  # file, line and function, the innermost last
    module: tuple[str, str] | None  # its path below the compiled one, and its class


def keep_out_of_dynamo(before_frame: Callable[[], None]) -> None:
    """It would compile whyoom's own frames, such as those of kernels. It may still pass through one on its way."""

    def skips(check: Callable[..., bool], subject: Any, *args: Any, **kwargs: Any) -> bool:
        if not (args[:1] == (True,) or kwargs.get("is_inlined_call") or kwargs.get("allow_torch")):
            before_frame()
            file = subject.co_filename if isinstance(subject, CodeType) else subject
            if isinstance(file, str) and file.startswith(_OURS):
                return True
        return check(subject, *args, **kwargs)

    for name in ("torch._dynamo.trace_rules", "torch._dynamo.skipfiles"):  # the second before torch 2.3
        patches.on_import(name, "check", skips)


def wrap_allocation(make: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Compiled code makes its buffers without the dispatcher."""
    if hasattr(C._dynamo.guards, "_empty_strided_cuda"):
        patches.wrap(C._dynamo.guards, "_empty_strided_cuda", make)


def watch_graphs(compiled: Callable[[str, dict[str, Source], bool], None]) -> None:
    """Hear of each generated file, with the sources of its variables and whether autograd will keep any."""

    def compile_to_module(real: Callable[..., Any], graph: Any, *args: Any, **kwargs: Any) -> Any:
        generated = real(graph, *args, **kwargs)
        sources = {name: source for name, buffer in graph.name_to_buffer.items() if (source := _source(buffer))}
        compiled(getattr(generated, "__file__", ""), sources, not getattr(graph, "is_inference", False))
        return generated

    patches.on_import("torch._inductor.graph", "GraphLowering.compile_to_module", compile_to_module)


def _source(buffer: Any) -> Source | None:
    origins = getattr(getattr(buffer, "data", None), "origins", None) or getattr(buffer, "origins", ())
    nodes = [getattr(buffer, "origin_node", None), *sorted(origins, key=_order, reverse=True)]
    node = next((each for each in nodes if each is not None and each.meta.get("stack_trace")), None)
    if node is None:
        return None
    op = str(node.meta.get("original_aten") or node.target).removeprefix("aten.").partition(".")[0]
    frames = [(file, int(line), function) for file, line, function in _FRAME.findall(node.meta["stack_trace"])]
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    if not modules:
        return Source(op, frames, None)
    path, kind = list(modules.values())[-1]
    parts = ["".join(groups) for groups in _ATTRIBUTE.findall(path)]
    path = ".".join(part for part in parts if part not in ("self", "_modules", "_orig_mod", "fn", "__self__"))
    return Source(op, frames, (path, getattr(kind, "__name__", str(kind).rpartition(".")[2])))


def _order(node: Any) -> Any:
    return getattr(node, "_sort_key", ()), node.name


def before_tracing(prepare: Callable[[object], None], is_unprepared: Callable[[CodeType], bool]) -> None:
    """Hear of each function that Dynamo is given, or is about to inline, before it reads the code.

    One that it first meets as a running frame, after a graph break, runs uncompiled that once.
    """

    def skips(check: Callable[..., bool], subject: Any, *args: Any, **kwargs: Any) -> bool:
        if not (isinstance(subject, CodeType) and is_unprepared(subject)):
            return check(subject, *args, **kwargs)
        for function in gc.get_referrers(subject):
            if type(function) is FunctionType:
                prepare(function)
        return True

    patches.on_import("torch._dynamo.trace_rules", "check", skips)

    def hearing(original: Callable[..., Any]) -> Callable[..., Any]:
        def heard(self: Any, *args: Any, **kwargs: Any) -> Any:
            prepare(args[0] if args else kwargs.get("fn"))
            return original(self, *args, **kwargs)

        return heard

    after_import("torch._dynamo.eval_frame", lambda found: patches.wrap(found._TorchDynamoContext, "__call__", hearing))
    after_import(
        "torch._dynamo.variables.functions", lambda found: patches.wrap(found.UserFunctionVariable, "__init__", hearing)
    )
