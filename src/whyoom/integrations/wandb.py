"""Weights & Biases.

Runs are disabled. An artifact that the job takes as its input is read through the public API, if `--allow` lets it.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

from whyoom.core import libraries, targets
from whyoom.runtime.process import patches, uploads
from whyoom.runtime.process.imports import after_import


@libraries.register("uploads")
def switch_off() -> None:
    uploads.switched_off["wandb"] = "W&B"
    os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false")
    after_import("wandb.sdk.wandb_init", _disable)


def _disable(module: Any) -> None:
    uploads.force(module, "init", mode="disabled")

    @patches.around(module, "init")
    def init(real: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        def use_artifact(artifact_or_name: Any, type: str | None = None, *_: Any, **__: Any) -> Any:
            if not isinstance(name := artifact_or_name, str):
                return name
            uploads.require(*targets.of_url(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")))
            given = {key: options[key] for key in ("entity", "project") if options.get(key)}
            return sys.modules["wandb"].Api(given).artifact(name, type)

        if (run := real(*arguments, **options)) is not None:
            run.use_artifact = sys.modules["wandb"].use_artifact = use_artifact  # type: ignore[attr-defined]
        return run
