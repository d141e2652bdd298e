"""Runners and learners are actors, and each of those processes marks its own phases."""

from whyoom.runtime.observe import phases

_PHASES = (
    ("env.single_agent_env_runner", "SingleAgentEnvRunner", "sample", "rollout"),
    ("env.multi_agent_env_runner", "MultiAgentEnvRunner", "sample", "rollout"),
    ("core.learner.learner", "Learner", "update", "update"),
    # The values of the whole train batch at once, inside the update.
    ("connectors.learner.general_advantage_estimation", "GeneralAdvantageEstimation", "__call__", "advantages"),
    ("algorithms.algorithm", "Algorithm", "evaluate", "evaluation"),
)


def install() -> None:
    for module, owner, method, phase in _PHASES:
        phases.mark_on_import(f"ray.rllib.{module}", f"{owner}.{method}", phase)
