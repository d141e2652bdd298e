"""What the client downloads outlives the run."""

import os
from collections.abc import Callable
from typing import Any

from whyoom.core import libraries
from whyoom.runtime.process import downloads, patches
from whyoom.runtime.process.imports import after_import


@libraries.register("downloads")
def keep() -> None:
    after_import("huggingface_hub.constants", lambda constants: downloads.add_source(constants.ENDPOINT))
    patches.on_import("huggingface_hub.file_download", "hf_hub_download", _download)
    patches.on_import("huggingface_hub._snapshot_download", "snapshot_download", _download)


def _download(real: Callable[..., Any], repo_id: str, *arguments: Any, **options: Any) -> Any:
    from huggingface_hub import constants, file_download

    cache = options.get("cache_dir") or constants.HF_HUB_CACHE
    repository = file_download.repo_folder_name(repo_id=repo_id, repo_type=options.get("repo_type") or "model")
    with downloads.downloading() as places:
        places += [os.path.join(cache, repository), os.path.join(cache, "blobs")]  # the latter are shared
        result = real(repo_id, *arguments, **options)
        if (local := options.get("local_dir")) and isinstance(result, str) and os.path.isfile(result):
            places += [result, os.path.join(local, ".cache", "huggingface")]
        return result
