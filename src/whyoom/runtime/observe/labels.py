"""What is said of a request, simulated or real, and the tables that write each site and shape to the capture once."""

import linecache
import math
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

from whyoom.core.capture.events import Event, Origin, Shape, Site
from whyoom.runtime.observe.activity import ModuleName
from whyoom.runtime.process.frames import Line


class Label(NamedTuple):
    op: str
    origin: Origin
    phase: str
    line: Line
    module: ModuleName | None


class Form(NamedTuple):
    dims: tuple[int, ...]
    dtype: Any

    @property
    def nbytes(self) -> int:
        return int(math.prod(self.dims) * self.dtype.itemsize)


def phase_of(declared: str | None, likely: str, *, is_forward: bool) -> str:
    """A phase that has begun holds, except for the forward pass of a closure inside an optimizer's step."""
    return likely if declared is None or (declared == "optimizer" and is_forward) else declared


class Tables:
    """Of one process in one capture."""

    def __init__(self, put: Callable[[Event], None]) -> None:
        self._put = put
        self._site_ids, self._shape_ids = count(), count()
        self.sites: dict[Label, int] = {}
        self.shapes: dict[Form, int] = {}

    def site(self, label: Label, time: int) -> int:
        if label not in self.sites:
            op, origin, phase, (file, line, function, library), module = label
            source = linecache.getline(file, line).strip()[:200] if file and line else ""
            number, (path, kind) = next(self._site_ids), module or (None, None)
            self._put(Site(time, number, op, origin, phase, file, line, function, source or None, library, path, kind))
            self.sites[label] = number
        return self.sites[label]

    def shape(self, form: Form, time: int) -> int:
        if form not in self.shapes:
            number = next(self._shape_ids)
            self._put(Shape(time, number, list(form.dims), str(form.dtype).removeprefix("torch.")))
            self.shapes[form] = number
        return self.shapes[form]
