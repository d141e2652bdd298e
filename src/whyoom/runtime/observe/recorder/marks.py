"""Notes where each module call and autograd node lies in the allocator's trace. It only looks, and holds no tensor."""

import functools
import re
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from torch import Tensor, nn

from whyoom.runtime.observe import modules, sites
from whyoom.runtime.observe.activity import ModuleName, activity
from whyoom.runtime.observe.labels import Form
from whyoom.runtime.process import frames
from whyoom.runtime.process.frames import Line
from whyoom.runtime.process.safety import guarded
from whyoom.runtime.process.torch_compat import in_backward, observing
from whyoom.runtime.process.torch_compat.autograd import next_node_number
from whyoom.runtime.process.torch_compat.compiler import is_compiling

_TENSORS_LOOKED_AT = 16  # of one call's arguments or results


class InModule(NamedTuple):
    """From here on, the thread is in this module."""

    module: ModuleName | None
    likely_phase: str
    forms: dict[int, Form]  # of the tensors passed in or out, by address
    after_graph: bool  # autograd recorded operators since the last mark, and no `Made` says which


class Made(NamedTuple):
    """An operator that autograd recorded has just returned."""

    op: str
    caller: tuple[str, int]  # the innermost Python frame's file and line
    outputs: list[Form]
    likely_phase: str


class Node(NamedTuple):
    op: str
    line: Line
    module: ModuleName | None


class InNode(NamedTuple):
    """From here on, backward runs this node."""

    node: Node
    forms: dict[int, Form]


Mark = InModule | Made | InNode


class Marker(modules.Observer):
    """`add` takes each mark, and whether it is the first of its kind. While off, this costs the script nothing."""

    foreign_hooks = 0  # the script's own hooks on nodes, which lie above ours in torch's stack

    def __init__(self, add: Callable[[Mark, bool], None]) -> None:
        self._add = add
        self._on = False
        self._hooked = False
        self._node_count = 0
        self._known: set[object] = set()
        modules.tell(self)

    def turn(self, on: bool) -> None:
        self._on = on
        modules.follow(on)
        self.settle()

    def settle(self) -> None:
        """The hook on nodes belongs to a thread, so only that one can follow a `turn`. Backward would undo it."""
        if self._hooked == self._on or observing.push_node_hook is None or self.foreign_hooks:
            return
        if threading.current_thread() is threading.main_thread() and not in_backward():
            self._hooked = self._on
            observing.push_node_hook(self._on_node) if self._on else observing.pop_node_hook()

    def before_phase(self, name: str) -> None:
        self.settle()
        # The loss is often worked out after the last module.
        if self._on and name == "backward" and not self._sees_nodes():
            self._mark_module(activity.module, (), "leave")

    @guarded
    def enters(self, args: tuple[Any, ...], /) -> None:
        if self._on:
            self.settle()
            self._mark_module(activity.module, args, "enter")

    @guarded
    def leaves(self, outer: ModuleName | None, result: Any, /) -> None:
        if not self._on:
            return
        if not self._sees_nodes():
            node = Node("", Line.of(*frames.innermost(sys._getframe())), activity.module)
            for tensor in _tensors([result]):
                # An inner module that returned the same tensor has the better claim.
                made_by: Any = tensor.grad_fn
                if made_by is not None and "whyoom" not in made_by.metadata:
                    made_by.metadata["whyoom"] = True
                    self._watch(made_by, node._replace(op=_op(made_by.name())))
        self._mark_module(outer, [result], "leave")

    def _mark_module(self, module: ModuleName | None, values: Iterable[Any], moment: str) -> None:
        before, self._node_count = self._node_count, next_node_number()
        after_graph = before != self._node_count and not self._sees_nodes()
        mark = InModule(module, sites.likely_phase("op"), _forms(values), after_graph)
        self._add(mark, self._is_new((moment, activity.module)))

    def _sees_nodes(self) -> bool:
        return self._hooked and threading.current_thread() is threading.main_thread()

    @guarded
    def _on_node(self, made: Any) -> None:
        if not self._on or is_compiling() or (name := made.name()).endswith("AccumulateGrad"):
            return
        caller = sys._getframe(1).f_back  # past the guard
        node = Node(_op(name), Line.of(*frames.innermost(caller)), activity.module)
        try:
            outputs = [Form(tuple(map(int, each.shape)), each.dtype) for each in made._input_metadata]
        except (RuntimeError, TypeError):  # nested tensors have no shape
            outputs = []
        where = (caller.f_code.co_filename, caller.f_lineno) if caller else ("", 0)
        self._add(Made(node.op, where, outputs, sites.likely_phase("graph")), self._is_new(node.line))
        self._watch(made, node)

    def _watch(self, made: Any, node: Node) -> None:
        made.register_prehook(functools.partial(self._before_node, node))

    @guarded
    def _before_node(self, node: Node, gradients: tuple[Tensor | None, ...]) -> None:
        if self._on and not is_compiling():
            self._add(InNode(node, _forms(gradients)), False)

    def _is_new(self, key: object) -> bool:
        new = key not in self._known
        self._known.add(key)
        return new


def address_of(tensor: Tensor) -> int | None:
    """Of the block under a dense tensor. Asking for its storage would stop backward from adding to it in place."""
    if type(tensor) not in (Tensor, nn.Parameter) or not tensor.is_cuda:  # a subclass would run code of its own
        return None
    if observing.is_jit_tracing():  # torch.jit.trace would record our questions
        return None
    try:
        return tensor.data_ptr() - int(tensor.storage_offset()) * tensor.element_size() or None
    except RuntimeError:  # sparse, or a wrapper of vmap's
        return None


def _forms(values: Iterable[Any]) -> dict[int, Form]:
    return {
        address: Form(tuple(tensor.shape), tensor.dtype)
        for tensor in _tensors(values)
        if not tensor.is_nested and (address := address_of(tensor))
    }


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        kind = type(value)
        inner = value.values() if kind is dict else value if kind is tuple or kind is list else (value,)
        found += [item for item, _ in zip(inner, range(_TENSORS_LOOKED_AT), strict=False) if type(item) is Tensor]
    return found


@functools.lru_cache(maxsize=1024)
def _op(node_name: str) -> str:
    """From "NativeBatchNormBackward0", "native_batch_norm"."""
    return re.sub(r"(?<=[a-z\d])(?=[A-Z][a-z])", "_", re.sub(r"Backward\d*$", "", node_name.rpartition(":")[2])).lower()
