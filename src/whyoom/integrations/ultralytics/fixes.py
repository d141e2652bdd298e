"""Its `batch` and `imgsz`, where the job leaves them at their defaults."""

import functools
import os
from collections.abc import Iterator

from whyoom.core import libraries
from whyoom.fixing.scene import Scene
from whyoom.fixing.settings import Setting, argument, flag

_DEFAULTS = {"batch": 16, "imgsz": 640}


@libraries.register("defaults")
def defaults(scene: Scene) -> Iterator[Setting]:
    calls = [(source, call) for source, call in scene.calls("train", "val") if call.keywords]
    for name, value in _DEFAULTS.items():
        if os.path.basename(scene.job.argv[0]) in ("yolo", "ultralytics"):
            yield Setting(f"arg:{name}", name, name, value, functools.partial(flag, scene, name))
        elif calls and scene.uses("ultralytics") and name not in (each.arg for each in calls[0][1].keywords):
            yield argument(scene, *calls[0], f"train.{name}", value)
