"""For the integrations that keep a library from publishing meaningless results."""

import os
from collections.abc import Callable
from typing import Any

from whyoom.core import targets
from whyoom.runtime.process import patches, session

note = session.note
switched_off: dict[str, str] = {}  # by package, the tracker's name


def scratch(name: str) -> str:
    """A folder that is thrown away with the run."""
    return os.path.join(session.settings.folder, name)


def own_up(error: BaseException) -> None:
    """For an exception that ends the process. A job that reads from a tracker finds it empty."""
    from traceback import walk_tb

    packages = (str(frame.f_globals.get("__name__")).partition(".")[0] for frame, _ in walk_tb(error.__traceback__))
    if not isinstance(error, ImportError) and (name := next(filter(None, map(switched_off.get, packages)), None)):
        text = f"whyoom switches {name} off, which may be why the job failed."
        session.doubt("switched-off", text, next=f"If the job reads its input from {name}, give it a local copy.")


def require(host: str, port: int) -> None:
    """For a job that reads from its tracker, whose client would try a refused server again for minutes."""
    from whyoom.core.capture.events import Blocked
    from whyoom.runtime.process import frames

    allowed = [targets.host_and_port(each) for each in session.settings.allow if not targets.is_path(each)]
    if (host, port) not in allowed and (host, None) not in allowed:
        session.write(Blocked, target := targets.join(host, port), frames.caller())
        raise ConnectionError(f"whyoom refused {target}")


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
