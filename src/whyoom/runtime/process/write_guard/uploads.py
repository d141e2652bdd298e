"""For the integrations that keep a library from publishing meaningless results."""

import os
from collections.abc import Callable
from typing import Any

from whyoom.runtime.process import patches, session


def note(text: str) -> None:
    if hasattr(session, "settings"):
        session.note(text)


def scratch(name: str) -> str:
    """A folder that is thrown away with the run."""
    return os.path.abspath(os.path.join(session.settings.folder if hasattr(session, "settings") else ".", name))


def force(owner: Any, name: str, **forced: object) -> None:
    """Override these arguments of a tracker's first call. Given in the script, they would win over the environment."""

    @patches.around(owner, name)
    def call(real: Callable[..., Any], *args: Any, **options: Any) -> Any:
        note("Experiment tracking was switched off for this run.")
        return real(*args, **options | forced)


def skip(owner: Any, *names: str) -> None:
    """Those of these functions that this version has do nothing."""
    for name in names:
        if hasattr(owner, name):
            patches.wrap(owner, name, lambda _: lambda *_, **__: None)
