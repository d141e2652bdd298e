"""What both sides share: the launcher's, and that of the job's processes."""

import os

__version__ = "0.1.0"
PACKAGE = os.path.dirname(os.path.dirname(__file__))  # whyoom's folder
