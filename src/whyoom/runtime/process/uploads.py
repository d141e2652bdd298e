"""For the integrations that keep a library from publishing meaningless results."""

import os
from collections.abc import Callable
from typing import Any

from whyoom.core import targets
from whyoom.runtime.process import patches, session

note = session.note


def scratch(name: str) -> str:
    """A folder that is thrown away with the run."""
    return os.path.join(session.settings.folder, name)


def require(host: str, port: int) -> None:
    """For a job that reads from its tracker, whose client would try a refused server again for minutes."""
    from whyoom.core.capture.events import Blocked
    from whyoom.runtime.process import frames

    allowed = [targets.host_and_port(each) for each in session.settings.allow if not targets.is_path(each)]
    if (host, port) not in allowed and (host, None) not in allowed:
        session.write(Blocked, target := targets.join(host, port), frames.caller())
        raise ConnectionError(targets.refusal([target]))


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
