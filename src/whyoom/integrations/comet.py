"""Comet.

Experiments are disabled.
"""

import os

from whyoom.core import libraries
from whyoom.runtime.process import uploads


@libraries.register("uploads")
def switch_off() -> None:
    uploads.switched_off["comet_ml"] = "Comet"
    os.environ["COMET_AUTO_LOG_DISABLE"] = "1"
