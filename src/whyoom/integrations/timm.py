"""PyTorch Image Models.

With `pretrained=True` and no weights within reach, a model keeps those that it was made with.
"""

from collections.abc import Callable
from typing import Any

from whyoom.core import libraries
from whyoom.runtime.host import checkpoints
from whyoom.runtime.process import patches


@libraries.register("weights")
def spare_weights() -> None:
    patches.on_import("timm.models._builder", "load_pretrained", _load)


def _load(real: Callable[..., None], model: Any, *args: Any, **options: Any) -> None:
    try:
        real(model, *args, **options)
    except (FileNotFoundError, RuntimeError) as error:  # the first is also the Hub's, when it is out of reach
        if isinstance(error, RuntimeError) and "No suitable checkpoints" not in str(error):
            raise
        checkpoints.note_absent(getattr(model, "pretrained_cfg", {}).get("architecture", type(model).__name__))
