"""All the levers for a job."""

from whyoom.core import libraries
from whyoom.fixing.levers import (
    Lever,
    autograd,
    copies,
    own_switches,
    placement,
    recomputing,
    sharding,
    sizes,
    switches,
)
from whyoom.fixing.scene import Scene

_OURS = (autograd, copies, placement, recomputing, sharding, sizes, switches, own_switches)


def of(scene: Scene) -> list[Lever]:
    """Of two for one knob, a library's own holds."""
    offering = (*(each.levers for each in _OURS), *libraries.registered("levers"))
    return list({lever.knob: lever for levers in offering for lever in levers(scene)}.values())
