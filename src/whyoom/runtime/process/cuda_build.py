"""Puts the CUDA build from whyoom's cache ahead of a CPU build, in this process alone."""

import json
import sys
import time

from whyoom.core import builds, versions
from whyoom.runtime.process import session
from whyoom.runtime.process.imports import after_import


def install() -> None:
    cache, packages = session.settings.builds, builds.wanted()
    if not packages or not versions.is_supported(packages[0].release, versions.OLDEST):
        return
    if request := builds.missing(cache):
        after_import("torch", lambda _: _ask(request))  # a helper that never needs it costs no download
    else:
        sys.path[:0] = [each.folder(cache) for each in packages]


def _ask(request: builds.Request) -> None:
    """The launcher fetches it, and starts the job again."""
    with open(session.settings.request_file, "a") as file:
        file.write(json.dumps(request) + "\n")
    open(session.settings.stop_file, "a").close()
    while True:  # to go on would be to run the job on the CPU
        time.sleep(1)
