"""Names the place that asks for memory as it does so."""

import bisect
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

import torch

from whyoom.core.capture.events import Origin
from whyoom.runtime.observe import modules
from whyoom.runtime.observe.activity import ModuleName, activity
from whyoom.runtime.observe.labels import Form, Label, Tables, phase_of
from whyoom.runtime.process import frames, session
from whyoom.runtime.process.frames import Line
from whyoom.runtime.process.torch_compat.autograd import next_node_number, running_node

_REMEMBERED_NODES = 200_000


class Place(NamedTuple):
    """A line within a module, with the ids of the sites seen there."""

    file: str | None
    line: int | None
    function: str | None
    library: str | None
    module: ModuleName | None
    sites: dict[tuple[str, str, str], int]


class _Forward(threading.local):
    """Where this thread made its autograd nodes: those from `numbers[i]` on belong to `places[i]`."""

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self.places: list[Place] = []
        self.unclaimed = 0


_forward = _Forward()
_callers: list[tuple[dict[str, Any], Place]] = []  # of the backward passes under way: their `_forward`, and their place
_places: dict[tuple[object, ...], Place] = {}
_code_in_keys: list[object] = []  # keeps each id in a key from being used again
_tables = Tables(lambda event: session.writer().write(event))


def site(op: str, origin: Origin, place: Place | None = None) -> int:
    """The id of this operator at `place`, by default where the thread is now."""
    place = place or here()
    phase = activity.phase
    if phase is None or phase == "optimizer":
        phase = phase_of(phase, likely_phase(origin), is_forward=origin == "graph" or activity.module is not None)
    key = (op, origin, phase)
    number = place.sites.get(key)
    if number is None:
        label = Label(op, origin, phase, Line(*place[:4]), place.module)
        number = place.sites[key] = _tables.site(label, session.writer().now())
    return number


def shape(dims: Sequence[int], dtype: torch.dtype) -> int:
    key: Any = (tuple(dims), dtype)  # equal to its Form, and quicker to make
    number = _tables.shapes.get(key)
    return _tables.shape(Form(*key), session.writer().now()) if number is None else number


def here() -> Place:
    """Where the thread is. In backward, that is where the running node was made."""
    module = activity.module
    if activity.in_backward and module is None and (node := running_node()) is not None and not _is_recomputing():
        number = node._sequence_nr()
        made, caller = _callers[-1] if _callers else (vars(_forward), None)
        index = bisect.bisect_right(made["numbers"], number) - 1
        if index >= 0 and number < made["unclaimed"]:  # gradient accumulators have the largest number of all
            place: Place = made["places"][index]
            return place
        if caller is not None:
            return caller
    key = _lines(sys._getframe(2)), module
    if key not in _places:
        user, library = frames.innermost(sys._getframe(2))
        _code_in_keys.extend(frame.f_code for frame in (user, library) if frame)
        _places[key] = Place(*Line.of(user, library), module, {})
    place = _places[key]
    if (upto := next_node_number()) != _forward.unclaimed:
        _claim_nodes(place, upto)
    return place


def _lines(frame: FrameType | None) -> tuple[object, object]:
    """Stands for `frames.innermost`. A library's model is called through many frames, which are walked only once."""
    user, library, callers, passed, owners = (0, 0), None, activity.callers, 0, frames.owners
    while frame is not None:
        code = frame.f_code
        if (owner := owners[code.co_filename]) == frames.USER:
            user = id(code), frame.f_lasti
            break
        if owner == frames.LIBRARY:
            library = library or (id(code), frame.f_lasti)
        elif code is modules.CALL and passed < len(callers):
            passed += 1
            if library and (known := callers[-passed]):
                user = known
                break
        frame = frame.f_back
    if passed:
        callers[-passed:] = [user] * passed
    return user, library


@contextmanager
def calling_backward() -> Iterator[None]:
    """The pass may run on autograd's own thread, which has neither this one's nodes nor its frames."""
    _callers.append(caller := (vars(_forward), here()))
    try:
        yield
    finally:
        _callers[:] = [each for each in _callers if each is not caller]


def _is_recomputing() -> bool:
    """A checkpoint runs forward code again, which has lines of its own."""
    frame: FrameType | None = sys._getframe(1) if torch.is_grad_enabled() else None
    while frame is not None and frame.f_code.co_name != "_engine_run_backward":
        if frames.owners[frame.f_code.co_filename] != frames.PLUMBING:
            return True
        frame = frame.f_back
    return False


def _claim_nodes(place: Place, upto: int) -> None:
    """Nodes made since the last request, such as those of views, go to the place that follows them."""
    numbers, places = _forward.numbers, _forward.places
    if not places or places[-1] is not place:
        if len(places) > _REMEMBERED_NODES:
            del numbers[: _REMEMBERED_NODES // 2], places[: _REMEMBERED_NODES // 2]
        numbers.append(_forward.unclaimed)
        places.append(place)
    _forward.unclaimed = upto


def likely_phase(origin: Origin) -> str:
    """Judged anew from each forward pass, for scripts whose loops have no names."""
    if activity.module is not None:
        in_training = "update" if torch.is_grad_enabled() else "rollout"
        activity.likely_phase = in_training if activity.training else "evaluation"
    elif origin == "graph" and activity.likely_phase in ("setup", "rollout"):
        activity.likely_phase = "update"
    return activity.likely_phase
