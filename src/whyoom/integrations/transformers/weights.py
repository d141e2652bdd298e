"""`from_pretrained` works from the configuration where there are no weights, or only large pickled ones."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from whyoom.core import libraries
from whyoom.runtime.host import checkpoints
from whyoom.runtime.process import patches


@libraries.register("weights")
def spare_weights() -> None:
    patches.on_import("transformers.modeling_utils", "_get_resolved_checkpoint_files", _find_files)  # from 4.50


def _find_files(real: Callable[..., Any], *args: Any, **options: Any) -> Any:
    call = checkpoints.variables_of("from_pretrained")
    if "hf_quantizer" not in call or call.get("gguf_file") or "model" in call:  # the last is loading an adapter
        return real(*args, **options)
    name = call["pretrained_model_name_or_path"]
    try:
        with checkpoints.configuration_at_hand():
            files, index = real(*args, **options)
    except OSError:
        if not _has_configuration(call):
            raise
    else:
        files = files and [checkpoints.found(file) for file in files]
        if not files or all(map(checkpoints.is_loadable, files)):
            return files, index
    quantizer = call["hf_quantizer"]
    if quantizer is not None and quantizer.pre_quantized:
        if quantizer.requires_calibration:
            raise OSError(f"The configuration of {name} does not say how its weights are packed. Give its Hub name.")
        quantizer.pre_quantized = False  # quantizing as they load leaves the same tensors
    return [checkpoints.write_like(_state(call), name)], None


def _has_configuration(call: Mapping[str, Any]) -> bool:
    """A model's class falls back on its default sizes where a folder has none."""
    from transformers.utils.hub import cached_file

    if "config_path" not in call:  # it was given, or an Auto class read it
        return True
    where = call.get("download_kwargs") or {key: call.get(key) for key in ("cache_dir", "subfolder", "revision")}
    return cached_file(call["config_path"], "config.json", **where) is not None


def _state(call: Mapping[str, Any]) -> Any:
    import torch

    config = copy.deepcopy(call["config"])
    saved_as = getattr(config, "dtype", None) or getattr(config, "torch_dtype", None) or torch.float32
    with torch.device("meta"):
        model = call["cls"](config, *call["model_args"], **call["model_kwargs"])
    model.tie_weights()
    dtype = getattr(torch, saved_as) if isinstance(saved_as, str) else saved_as
    return torch.nn.Module.to(model, dtype).state_dict(keep_vars=True)
