"""Marks an agent's acting and learning."""

from whyoom.runtime.observe import phases


def install() -> None:
    for method, name in (("act", "rollout"), ("observe", "rollout"), ("learn", "update"), ("learn_batch", "update")):
        phases.mark_on_import("pearl.pearl_agent", f"PearlAgent.{method}", name)
