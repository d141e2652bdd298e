"""MuJoCo's pictures, for which a GPU takes under a millisecond and a machine without one thirty or more."""

from collections import Counter
from collections.abc import Callable
from types import ModuleType
from typing import Any

from whyoom.core import libraries
from whyoom.runtime.process import patches, session
from whyoom.runtime.process.imports import after_import

_FIRST, _EVERY = 8, 100  # of the pictures of each size, those that are drawn


@libraries.register("chores")
def install() -> None:
    after_import("mujoco", _draw_few)


def _draw_few(mujoco: ModuleType) -> None:
    """The others read as the last one. Depth and segments are always drawn, since point clouds get their sizes so."""
    if not hasattr(mujoco, "mjr_render"):
        return
    asked: Counter[tuple[int, int]] = Counter()
    reads_depth = False

    @patches.around(mujoco, "mjr_render")
    def render(real: Callable[..., None], viewport: Any, scn: Any, con: Any) -> None:
        asked[size := (viewport.width, viewport.height)] += 1
        is_due = asked[size] <= _FIRST or not asked[size] % _EVERY
        if is_due or reads_depth or scn.flags[mujoco.mjtRndFlag.mjRND_SEGMENT]:
            return real(viewport, scn, con)
        return session.note("Most of MuJoCo's colour pictures were not drawn, and repeat an earlier one.")

    @patches.around(mujoco, "mjr_readPixels")
    def read(real: Callable[..., None], rgb: Any, depth: Any, viewport: Any, con: Any) -> None:
        nonlocal reads_depth
        reads_depth |= depth is not None
        real(rgb, depth, viewport, con)
