"""SwanLab.

Runs are disabled.
"""

import os
from typing import Any

from whyoom.core import libraries
from whyoom.runtime.process import uploads
from whyoom.runtime.process.imports import after_import


@libraries.register("uploads")
def switch_off() -> None:
    uploads.switched_off["swanlab"] = "SwanLab"
    os.environ["SWANLAB_MODE"] = "disabled"
    after_import("swanlab", _disable)


def _disable(swanlab: Any) -> None:
    uploads.force(swanlab, "init", mode="disabled", callbacks=None)  # which send mail and messages
    uploads.skip(swanlab, "login", "sync")
