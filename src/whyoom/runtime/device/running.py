"""The operator that each thread is in the middle of."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from whyoom.core.capture.events import Origin


class Running(threading.local):
    # The innermost operator and its arguments, then the name and origin under which its requests are written down.
    call: tuple[str, Sequence[Any], str, Origin] | None = None
    is_opaque = False  # what it calls in its turn is passed over
    is_dynamic = False  # the last one that was followed sizes its result by values
    has_read = False  # it has read something back, and got zeros
    is_downloading = False  # that is its purpose, and its values are seen to afterwards
    count: int | None = None  # the size of its result, which it is about to read back
    extension: str | None = None  # the compiled function that is under way
    extension_has_read = False  # something that one of its kernels would have written


running = Running()


@contextmanager
def reading_count(count: int) -> Iterator[None]:
    """Within this, what host code reads back from the device is this count."""
    outer, running.count = running.count, count
    try:
        yield
    finally:
        running.count = outer
