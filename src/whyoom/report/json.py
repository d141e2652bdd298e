"""The report as one JSON object."""

import json

from whyoom.report import Report


def dumps(report: Report) -> str:
    """ASCII only, so that it is safe in any locale and in a terminal."""
    fields = {name: value for name, value in vars(report).items() if name != "charts"}
    return json.dumps(fields, default=vars, indent=2) + "\n"
