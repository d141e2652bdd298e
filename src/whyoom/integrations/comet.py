"""Comet.

Experiments are disabled.
"""

import os

from whyoom.core import libraries


@libraries.register("uploads")
def switch_off() -> None:
    os.environ["COMET_AUTO_LOG_DISABLE"] = "1"
