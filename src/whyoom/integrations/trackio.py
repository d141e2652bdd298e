"""Trackio.

Runs are logged to a scratch folder, not to a Space, a server or the usual database.
"""

import os
from collections.abc import Callable
from typing import Any

from whyoom.core import libraries
from whyoom.runtime.process import patches, uploads
from whyoom.runtime.process.imports import after_import

_REMOTES = ("space_id", "server_url", "dataset_id", "bucket_id", "webhook_url")


@libraries.register("uploads")
def switch_off() -> None:
    uploads.switched_off["trackio"] = "Trackio"
    os.environ["TRACKIO_DIR"] = uploads.scratch("trackio")  # also with --allow-writes
    after_import("trackio.alerts", lambda alerts: uploads.skip(alerts, "send_webhook"))
    after_import("trackio", _keep_local)


def _keep_local(trackio: Any) -> None:
    import inspect

    signature = inspect.signature(trackio.init)
    uploads.skip(trackio, "sync", "freeze")

    @patches.around(trackio, "init")
    def init(real: Callable[..., Any], *args: Any, **options: Any) -> Any:
        uploads.note("Trackio logged to a scratch folder.")
        for name in (*_REMOTES, "registry_bucket_id"):
            os.environ.pop(f"TRACKIO_{name.upper()}", None)
        call = signature.bind(*args, **options)
        for name in _REMOTES:
            call.arguments.pop(name, None)
        return real(*call.args, **call.kwargs)
