"""Runs are disabled."""

import os

from whyoom.runtime.process.imports import after_import
from whyoom.runtime.process.write_guard import uploads


def install() -> None:
    os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false")
    after_import("wandb.sdk.wandb_init", lambda module: uploads.force(module, "init", mode="disabled"))
