"""Uploads, and other changes to repositories, do nothing. Downloads work."""

import functools
from collections.abc import Callable
from typing import Any

from whyoom.core import libraries
from whyoom.runtime.process import patches, uploads
from whyoom.runtime.process.imports import after_import

# The first word of each of the Hub client's methods that change something.
_HUB_VERBS = (
    "accept add assign batch cancel change comment copy create delete disable duplicate edit enable grant merge move "
    "pause permanently preupload reject rename request rerun restart resume run scale set super suspend trigger "
    "unassign unlike update upload"
)
# These read the repository back, which fails if it was never made.
_PUSHERS = {
    "huggingface_hub.repocard": "RepoCard",
    "transformers.utils.hub": "PushToHubMixin",
    "diffusers.utils.hub_utils": "PushToHubMixin",
    "datasets.arrow_dataset": "Dataset",
    "datasets.dataset_dict": "DatasetDict",
}
_NO_COMMIT = "0" * 40


@libraries.register("uploads")
def switch_off() -> None:
    after_import("huggingface_hub.hf_api", _hub)
    for name, owner in _PUSHERS.items():
        patches.on_import(name, f"{owner}.push_to_hub", functools.partial(_skip, "https://huggingface.co/{}".format))


def _skip(answer: Callable[[str], object], _real: object, _self: object, /, *args: Any, **options: Any) -> Any:
    uploads.note("Uploads and other changes to the Hugging Face Hub were skipped.")
    repo = str(options.get("repo_id") or (args[0] if args else "model"))
    result = answer(repo if "/" in repo else f"simulated/{repo}")
    if not options.get("run_as_future"):
        return result
    from concurrent.futures import Future

    done: Future[object] = Future()
    done.set_result(result)
    return done


def _hub(module: Any) -> None:
    def url(repo: str) -> Any:
        return module.RepoUrl(f"{module.api.endpoint}/{repo}")

    def commit(repo: str) -> Any:
        address = f"{url(repo)}/commit/{_NO_COMMIT}"
        return module.CommitInfo(commit_url=address, commit_message="", commit_description="", oid=_NO_COMMIT)

    answers = dict.fromkeys(("create_commit", "upload_file", "upload_folder", "delete_file", "delete_folder"), commit)
    answers["create_repo"] = url
    verbs = _HUB_VERBS.split()
    for name in list(vars(module.HfApi)):
        if name.partition("_")[0] in verbs and name != "run_as_future":
            patches.around(module.HfApi, name)(functools.partial(_skip, answers.get(name, patches.ignore)))
            if hasattr(module, name):
                patches.replace(module, name, getattr(module.api, name))
