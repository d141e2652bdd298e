"""GPU memory that PyTorch's allocator never sees: the stacks of loaded kernels, and other GPU libraries."""

from whyoom.runtime.observe.extensions import foreign, loading
from whyoom.runtime.observe.extensions.loading import check_loaded
from whyoom.runtime.process import session

__all__ = ["check_loaded", "install"]


def install() -> None:
    loading.install()
    if session.settings.mode == "simulate":  # a recording measures what those libraries take
        foreign.install()
