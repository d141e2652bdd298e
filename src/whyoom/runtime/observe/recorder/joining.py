"""Joins the allocator's trace with the marks, which tells what each request was for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from whyoom.core.capture.events import Origin, Phase
from whyoom.core.units import MIB
from whyoom.runtime.observe.activity import ModuleName
from whyoom.runtime.observe.labels import Form, Label, phase_of
from whyoom.runtime.observe.recorder.guessing import Learned, Stack, guess
from whyoom.runtime.observe.recorder.marks import InModule, InNode, Made, Mark, Node
from whyoom.runtime.process import output
from whyoom.runtime.process.frames import Line


@dataclass(slots=True, eq=False)
class Request:
    time: int
    device: int
    address: int | None  # None when it was refused
    size: int
    stream: int
    stack: Stack
    label: Label
    form: Form | None = None
    marked: bool = True  # its label comes from marks, not from memory of like requests
    scratch: bool = False  # freed before the next mark


class Joiner:
    """Takes requests, frees and marks in the order in which they happened. Each may amend earlier requests."""

    def __init__(self, learned: Learned, is_workspace: Callable[[int, int], bool]) -> None:
        self._learned, self._is_workspace = learned, is_workspace
        self._workspaces: dict[tuple[int, int, bool], int | None] = {}  # addresses, by device, stream and thread
        self._unwritten: dict[int, Request] = {}  # live, by address
        self._stretch: dict[Request, None] = {}  # those since the last mark, in order
        self._latest: Request | None = None  # if nothing has happened since
        self._last_line = Line()
        self._likely = "setup"
        self.restart([])

    def restart(self, phases: list[Phase]) -> None:
        """Marks are about to begin, or begin again, inside these phases."""
        self._phases = [phase for phase in phases if phase.name != "forward"]
        self._module: ModuleName | None = None
        self._node: Node | None = None
        self._oriented = False  # until the first mark, there is no telling where the script is

    def written(self) -> None:
        """The requests so far can no longer be amended."""
        self._unwritten.clear()
        self._stretch, self._latest = {}, None

    def request(self, time: int, device: int, entry: dict[str, Any], stack: Stack, *, marked: bool) -> Request:
        size, address, marked = entry["size"], entry.get("addr"), marked and self._oriented
        label, form = (not marked and self._learned.recall(stack, size)) or (self._label(stack, marked), None)
        request = Request(time, device, address, size, entry["stream"], stack, label, form, marked)
        if address is not None:
            self._unwritten[address] = request
            self._notice_workspace(request)
        self._stretch[request] = None
        self._latest = request
        return request

    def free(self, address: int) -> None:
        if request := self._unwritten.pop(address, None):
            request.scratch = request in self._stretch
            if request.label.origin == "workspace":  # only a tensor of that size
                self._relabel(request, *guess(request.stack.innermost))
                self._workspaces = {key: held for key, held in self._workspaces.items() if held != address}
            # cuDNN's workspace is the last thing that a convolution takes, and the first that it gives back.
            if request is self._latest and request.size >= MIB and is_convolution(request.label):
                self._relabel(request, request.label.op, "optional")
        self._latest = None

    def mark(self, mark: Mark) -> None:
        if isinstance(mark, Made):
            self._likely = mark.likely_phase
            self._claim(mark)
        else:
            for address, form in mark.forms.items():
                self.shape(address, form)
        if isinstance(mark, InModule):
            if mark.after_graph:
                self._assume_graph()
            self._module, self._likely = mark.module, mark.likely_phase
        elif isinstance(mark, InNode):
            self._node, self._module = mark.node, None
        self._end_stretch()

    def phase(self, event: Phase) -> None:
        if event.name != "forward":  # that is no phase of a site's
            output.follow(self._phases, event)
            self._node = None
        self._end_stretch()

    def shape(self, address: int, form: Form) -> None:
        request = self._unwritten.get(address)
        if request is not None and request.form is None and request.size == form.nbytes:
            request.form = form

    def _end_stretch(self) -> None:
        self._stretch, self._latest, self._oriented = {}, None, True

    def _label(self, stack: Stack, marked: bool) -> Label:
        op, origin = guess(stack.innermost)
        declared = self._phases[-1].name if self._phases else None
        if not marked:
            if stack.innermost is None:
                return Label("", "backward", "backward", Line(), None)
            return Label(op, origin, "optimizer" if stack.in_optimizer else declared or self._likely, stack.line, None)
        self._last_line = line = stack.line if stack.line.file else self._last_line
        if declared == "backward":
            node = self._node
            if node is None or self._module is not None:  # the first gradient, or a checkpoint's recomputation
                return Label(
                    op, "backward", declared, node.line if node and not stack.line.file else line, self._module
                )
            return Label(f"{node.op}_backward", "backward", declared, node.line, node.module)
        phase = phase_of(declared, self._likely, is_forward=self._module is not None)
        return Label(op, origin, phase, stack.line, self._module)

    def _notice_workspace(self, request: Request) -> None:
        """cuBLAS takes one for each thread and stream, right after the result of its first product there."""
        key = (request.device, request.stream, request.label.phase == "backward")
        follows = self._stretch and next(reversed(self._stretch)).stack is request.stack
        unmistakable = request.size % MIB != 0  # so it counts for further threads too
        if (
            follows
            and (unmistakable or key not in self._workspaces)
            and self._is_workspace(request.device, request.size)
        ):
            self._workspaces[key] = request.address
            self._relabel(request, "cuBLAS", "workspace")

    def _claim(self, made: Made) -> None:
        """An operator's results are the last live blocks of their sizes from its line, and what it took after those."""
        wanted, mine, first = made.outputs[:], [], 0
        for request in reversed(self._stretch):
            if request.stack.innermost != made.caller or not wanted:
                break
            mine.append(request)
            form = next((form for form in wanted if form.nbytes == request.size), None)
            if form is not None and not request.scratch and request.label.origin != "workspace":
                wanted.remove(form)
                request.form, first = form, len(mine)
        for request in mine[:first]:
            if request.label.origin not in ("workspace", "optional", "backward"):
                self._relabel(request, made.op, "scratch" if request.scratch else "graph")

    def _assume_graph(self) -> None:
        for request in self._stretch:
            if request.label.origin == "op" and not request.scratch:
                self._relabel(request, request.label.op, "graph")

    def _relabel(self, request: Request, op: str, origin: Origin) -> None:
        phase = request.label.phase
        if origin == "graph" and all(each.name == "optimizer" for each in self._phases):
            phase = self._likely
        request.label = request.label._replace(op=op, origin=origin, phase=phase)


def is_convolution(label: Label) -> bool:
    return "conv" in label.op and "convert" not in label.op
