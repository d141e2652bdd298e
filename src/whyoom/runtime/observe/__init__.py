"""Who holds each byte: role, module, line and phase. Nothing here knows whether the device is real."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from whyoom.runtime.observe.roles import Tracked


def install(locate: Callable[["Tensor"], "Tracked | None"]) -> None:
    """Start watching. `locate` finds the block under a tensor, or None for one that is not on the device."""
    # Imported here because start-up code uses `extensions` in processes that never load torch.
    from whyoom.core import libraries
    from whyoom.runtime.observe import modules, phases, roles

    roles.install(locate)
    modules.install()
    phases.install()
    libraries.install("phases")
