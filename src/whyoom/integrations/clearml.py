"""ClearML.

Tasks stay offline.
"""

import os

from whyoom.core import libraries
from whyoom.runtime.process import uploads


@libraries.register("uploads")
def switch_off() -> None:
    uploads.switched_off["clearml"] = "ClearML"
    os.environ["CLEARML_OFFLINE_MODE"] = "1"
