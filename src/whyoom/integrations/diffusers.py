"""Hugging Face diffusers.

`from_pretrained` works from the configuration where there are no weights, or only large pickled ones.
"""

from collections.abc import Callable, Mapping
from typing import Any

from whyoom.core import libraries
from whyoom.runtime.host import checkpoints
from whyoom.runtime.process import patches


@libraries.register("weights")
def spare_weights() -> None:
    patches.on_import("diffusers.models.modeling_utils", "_get_model_file", _find_file)
    patches.on_import("diffusers.models.modeling_utils", "_get_checkpoint_shard_files", _find_shards)
    patches.on_import("diffusers.pipelines.pipeline_utils", "snapshot_download", _download)


def _download(real: Callable[..., Any], *args: Any, **options: Any) -> Any:
    with checkpoints.configuration_at_hand():
        return real(*args, **options)


def _find_file(real: Callable[..., Any], *args: Any, **options: Any) -> Any:
    call = checkpoints.variables_of("from_pretrained")
    try:
        with checkpoints.configuration_at_hand():
            file = real(*args, **options)
        if checkpoints.is_loadable(file):
            return file
    except OSError:
        if call.get("allow_pickle") and options["weights_name"].endswith(".safetensors"):
            raise  # a pickled file is looked for next
    return _stand_in(call)[0]


def _find_shards(real: Callable[..., Any], *args: Any, **options: Any) -> Any:
    try:
        files, index = real(*args, **options)
        if all(map(checkpoints.is_loadable, files)):
            return files, index
    except OSError:
        pass
    file, keys = _stand_in(checkpoints.variables_of("from_pretrained"))
    return [file], {"all_checkpoint_keys": keys, "weight_map": dict.fromkeys(keys, file)}


def _stand_in(call: Mapping[str, Any]) -> tuple[str, list[str]]:
    import torch

    if call.get("hf_quantizer") is not None:
        call["hf_quantizer"].pre_quantized = False  # quantizing as they load leaves the same tensors
    with torch.device("meta"):
        model = call["cls"].from_config(call["config"], **call["unused_kwargs"])
    # The configuration does not say how they were saved, so they are taken to be as wanted.
    dtype = call.get("torch_dtype") or torch.float32
    state = torch.nn.Module.to(model, dtype).state_dict()
    name = "/".join(str(part) for part in (call["pretrained_model_name_or_path"], call.get("subfolder")) if part)
    return checkpoints.write_like(state, name), list(state)
