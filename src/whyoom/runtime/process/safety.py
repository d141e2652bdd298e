"""An error of the recorder's ends the recording, never the job."""

import contextlib
import functools
import os
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from whyoom.runtime.process import session

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_on_failure: list[Callable[[], None]] = []


def when_failing(*actions: Callable[[], None]) -> None:
    """In place of those given before. The last is done first."""
    _on_failure[:] = actions


def guarded(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result | None]:
    """For every function through which the job, or a thread of ours, enters the recorder."""

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            _give_up(error)
            return None

    return call


def _give_up(error: Exception) -> None:
    if os.environ.get("WHYOOM_DEBUG"):
        traceback.print_exc()
    while _on_failure:
        with contextlib.suppress(Exception):
            _on_failure.pop()()
    with contextlib.suppress(Exception):
        detail = str(error).partition("\n")[0][:160].rstrip(".")
        text = f"Recording stopped early, and the job went on without it ({type(error).__name__}: {detail})."
        session.doubt("recorder", text, next="WHYOOM_DEBUG=1 prints the traceback, for a bug report.")
