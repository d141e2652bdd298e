"""What to change. A library's own terms for it come from its integration."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from whyoom.core import libraries

_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")


def by_library(general: Callable[_Arguments, _Answer]) -> Callable[_Arguments, _Answer]:
    """Lets each library's function of the same name answer first. It returns None when the case is not its own."""

    @functools.wraps(general)
    def ask(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Answer:
        for own in libraries.registered("advice"):
            answer: _Answer | None = own(*args, **kwargs) if own.__name__ == general.__name__ else None
            if answer is not None:
                return answer
        return general(*args, **kwargs)

    return ask
