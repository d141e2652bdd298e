"""MLflow.

A server or a remote database is replaced by an empty scratch folder.
"""

import os
from collections.abc import Callable
from typing import Any

from whyoom.core import libraries
from whyoom.runtime.process import patches, uploads
from whyoom.runtime.process.imports import after_import


@libraries.register("uploads")
def switch_off() -> None:
    uploads.switched_off["mlflow"] = "MLflow"
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    after_import("mlflow.tracking._tracking_service.utils", _watch("get_tracking_uri", "_resolve_tracking_uri"))
    after_import("mlflow.tracking._model_registry.utils", _watch("_resolve_registry_uri"))


def _watch(*names: str) -> Callable[[Any], Any]:
    """A version that lacks one of these must fail, and not reach its server."""
    return lambda module: [patches.around(module, name)(_keep_local) for name in names]


def _keep_local(resolve: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    uri = resolve(*args, **options)
    scheme, colon, _ = str(uri).partition(":")
    if not scheme.startswith("databricks") and (not colon or scheme.startswith(("file", "sqlite"))):
        return uri
    uploads.note("MLflow logged to a scratch folder, not to its server.")
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    return uploads.scratch("mlruns")
