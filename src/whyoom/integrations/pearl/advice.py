"""Its replay buffers copy the table of actions into every transition."""

from whyoom.core import libraries
from whyoom.report import Advice


@libraries.register("advice")
def store_once(holder: str, packages: set[str]) -> Advice | None:
    if "pearl" not in packages:
        return None
    text = "Store the table of actions once, not twice a step"
    return Advice(text=text, changes_results=False, code="whyoom.remedies.pearl.share_action_tables(agent)")
