"""Runs are disabled."""

import os

from whyoom.runtime.process.imports import after_import
from whyoom.runtime.process.write_guard import uploads


def install() -> None:
    os.environ["NEPTUNE_MODE"] = "debug"
    after_import("neptune.metadata_containers.run", lambda module: uploads.force(module.Run, "__init__", mode="debug"))
    after_import("neptune_scale.api.run", lambda module: uploads.force(module.Run, "__init__", mode="disabled"))
