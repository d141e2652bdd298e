"""ClearML.

Tasks stay offline.
"""

import os

from whyoom.core import libraries


@libraries.register("uploads")
def switch_off() -> None:
    os.environ["CLEARML_OFFLINE_MODE"] = "1"
