"""A report is plain data. The package says here what draws it, so that it can show itself."""

from collections.abc import Callable
from typing import Any, Literal

Form = Literal["text", "html"]

_renderers: dict[Form, Callable[[Any], str]] = {}


def register(form: Form, render: Callable[[Any], str]) -> None:
    _renderers[form] = render


def render(form: Form, report: Any) -> str:
    return _renderers[form](report)
