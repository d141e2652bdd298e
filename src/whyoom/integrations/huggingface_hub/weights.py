"""Of a large file of weights, only the header is downloaded, and that goes to a stand-in outside the cache."""

import contextlib
import inspect
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from whyoom.core import libraries
from whyoom.runtime.host import checkpoints
from whyoom.runtime.process import downloads, patches, session
from whyoom.runtime.process.imports import after_import

_SHARD = re.compile(r"-\d+-of-\d+\.")
_PICKLED = re.compile(r"pytorch_model[^/]*\.bin$")
_NO_WEIGHTS_NEEDED = "A folder that holds only its config.json will also do, since no weights are needed."
_REFUSALS = {
    "GatedRepoError": "{} is gated: accept its terms on the Hub, then run `hf auth login`.",
    "RepositoryNotFoundError": "{} is no folder here, and the Hub shows no such model: check the name, or log in.",
}


@libraries.register("weights")
def spare_weights() -> None:
    after_import("huggingface_hub.file_download", _watch_files)
    patches.on_import("huggingface_hub._snapshot_download", "snapshot_download", _all)


def _watch_files(module: Any) -> None:
    look_in_cache = module.try_to_load_from_cache

    @patches.around(module, "hf_hub_download")
    def download(real: Callable[..., Any], repo_id: str, filename: str, **options: Any) -> Any:
        if options.get("repo_type") not in (None, "model"):
            return real(repo_id, filename, **options)
        name = "/".join(filter(None, (options.get("subfolder"), filename)))
        is_pickled = checkpoints.is_configuration_at_hand() and _PICKLED.search(name)
        if (name.endswith(".safetensors") or is_pickled) and not options.get("dry_run"):
            cached = look_in_cache(repo_id, name, options.get("cache_dir"), options.get("revision"))
            if path := _stand_in(module, repo_id, name, cached if isinstance(cached, str) else None, options):
                return path
        try:
            return real(repo_id, filename, **options)
        except Exception as error:
            if text := _REFUSALS.get(type(error).__name__):
                session.note(f"{text.format(repo_id)} {_NO_WEIGHTS_NEEDED}")
            raise

    @patches.around(module, "try_to_load_from_cache")
    def look(real: Callable[..., Any], *args: Any, **options: Any) -> Any:
        given = inspect.signature(real).bind(*args, **options).arguments
        cache = checkpoints.stand_in_for(_cache(module, given))
        return real(**given) or real(**given | {"cache_dir": cache})


def _cache(module: Any, options: dict[str, Any]) -> str:
    return os.path.realpath(os.path.expanduser(str(options.get("cache_dir") or module.constants.HF_HUB_CACHE)))


def _stand_in(module: Any, repo_id: str, name: str, cached: str | None, options: dict[str, Any]) -> str | None:
    """None if the library had better get the file, or say why it cannot."""
    local_dir, revision = options.get("local_dir"), options.get("revision") or "main"
    target = os.path.join(os.path.realpath(os.path.expanduser(local_dir)), name) if local_dir else cached
    if (target and os.path.exists(target)) or options.get("local_files_only") or ".." in name.split("/"):
        return None
    url = module.hf_hub_url(repo_id, name, revision=revision, endpoint=options.get("endpoint"))
    try:
        about = module.get_hf_file_metadata(url, token=options.get("token"))
    except Exception:
        return None
    if not about.size or (about.size < checkpoints.LARGE and not _SHARD.search(name)):
        return None
    if not target:
        folder = os.path.join(_cache(module, options), module.repo_folder_name(repo_id=repo_id, repo_type="model"))
        target = os.path.join(folder, "snapshots", about.commit_hash, name)
        checkpoints.write(checkpoints.stand_in_for(f"{folder}/refs/{revision}"), 0, [(0, about.commit_hash.encode())])
    path = checkpoints.stand_in_for(target)
    if os.path.exists(path):
        return path
    if not name.endswith(".safetensors"):
        return checkpoints.write(path, 0, [])
    return checkpoints.write(path, about.size, _needed_parts(url, options.get("token")))


def _needed_parts(url: str, token: Any) -> Iterator[tuple[int, bytes]]:
    from concurrent.futures import ThreadPoolExecutor

    from huggingface_hub import utils

    hub: Any = utils

    def part(start: int, end: int) -> tuple[int, bytes]:
        headers = hub.build_hf_headers(token=token) | {"Range": f"bytes={start}-{end - 1}"}
        with downloads.reaching_out():
            response = hub.get_session().get(url, headers=headers, timeout=60)
        hub.hf_raise_for_status(response)
        if len(response.content) != end - start:
            raise OSError(f"The server does not send parts of {url}. Set {checkpoints.OPT_OUT}=1 to download it.")
        return start, response.content

    yield (length := part(0, 8))
    base = 8 + int.from_bytes(length[1], "little")
    yield (header := part(8, base))
    entries = [entry for name, entry in json.loads(header[1]).items() if name != "__metadata__"]
    integers = [entry["data_offsets"] for entry in entries if not entry["dtype"].startswith(("F", "BF"))]
    small = [(base + start, base + end) for start, end in integers if 0 < end - start <= checkpoints.SMALL]
    with ThreadPoolExecutor(8) as pool:
        yield from pool.map(lambda span: part(*span), small)


def _all(real: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The folder of stand-ins is returned, with links to the files that were downloaded."""
    folder = real(*args, **options)
    if not isinstance(folder, str) or not os.path.isdir(merged := checkpoints.stand_in_for(os.path.realpath(folder))):
        return folder
    for file in filter(Path.is_file, Path(folder).rglob("*")):
        link = merged / file.relative_to(folder)
        link.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            link.symlink_to(file.absolute())
    return merged
