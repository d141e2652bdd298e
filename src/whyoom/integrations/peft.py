"""Hugging Face PEFT: LoRA and other adapters.

An adapter loads from a folder that has only its configuration.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

from whyoom.core import libraries
from whyoom.runtime.host import checkpoints
from whyoom.runtime.process import patches

_FILES = ("adapter_model.safetensors", "adapter_model.bin")


@libraries.register("weights")
def spare_weights() -> None:
    patches.on_import("peft.peft_model", "load_peft_weights", _load)


def _load(real: Callable[..., Any], model_id: str, device: Any = None, **options: Any) -> Any:
    folder, call = os.path.join(model_id, options.get("subfolder") or ""), checkpoints.variables_of("load_adapter")
    has_weights = any(checkpoints.is_loadable(os.path.join(folder, name)) for name in _FILES)
    if has_weights or not os.path.isdir(folder) or not call:
        return real(model_id, device, **options)
    from safetensors.torch import load_file

    state = sys.modules["peft.peft_model"].get_peft_model_state_dict(call["self"], adapter_name=call["adapter_name"])
    return load_file(checkpoints.write_like(state, model_id), device=device or "cpu")
