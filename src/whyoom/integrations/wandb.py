"""Weights & Biases.

Runs are disabled.
"""

import os

from whyoom.core import libraries
from whyoom.runtime.process.imports import after_import
from whyoom.runtime.process.write_guard import uploads


@libraries.register("uploads")
def switch_off() -> None:
    os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false")
    after_import("wandb.sdk.wandb_init", lambda module: uploads.force(module, "init", mode="disabled"))
