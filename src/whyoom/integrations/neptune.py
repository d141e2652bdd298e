"""Neptune.

Runs are disabled.
"""

import os

from whyoom.core import libraries
from whyoom.runtime.process import uploads
from whyoom.runtime.process.imports import after_import


@libraries.register("uploads")
def switch_off() -> None:
    uploads.switched_off["neptune"] = "Neptune"
    os.environ["NEPTUNE_MODE"] = "debug"
    after_import("neptune.metadata_containers.run", lambda module: uploads.force(module.Run, "__init__", mode="debug"))
    after_import("neptune_scale.api.run", lambda module: uploads.force(module.Run, "__init__", mode="disabled"))
