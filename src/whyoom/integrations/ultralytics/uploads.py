"""No metrics, weights, usage events or crash reports are sent. Downloads work."""

import sys
from typing import Any

from whyoom.core import libraries
from whyoom.runtime.process import patches
from whyoom.runtime.process.imports import after_import


@libraries.register("uploads")
def switch_off() -> None:
    after_import("ultralytics.utils", _stop_syncing)
    for service in ("hub", "platform"):  # the older and the newer
        after_import(f"ultralytics.utils.callbacks.{service}", lambda module: patches.replace(module, "callbacks", {}))


def _stop_syncing(utils: Any) -> None:
    dict.__setitem__(utils.SETTINGS, "sync", False)  # the class's own way would save it
    if sentry := sys.modules.get("sentry_sdk"):  # which the import has started already
        sentry.init(dsn="")
