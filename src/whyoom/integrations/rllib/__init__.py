"""Ray RLlib."""

from whyoom.core import libraries
from whyoom.core.libraries import Knob

_ALGORITHMS, _TRAIN_BATCH = "ray.rllib.algorithms", "train_batch_size_per_learner"

libraries.add_knobs(
    Knob(f"{_ALGORITHMS}.ppo.ppo", "PPOConfig.minibatch_size", "rows in each learner's minibatch",
         share_of=(_TRAIN_BATCH,), whole="the learner's train batch"),
    *(
        Knob(f"{_ALGORITHMS}.{name.lower()}", f"{name}Config.{_TRAIN_BATCH}", "rows on each learner's GPU")
        for name in ("PPO", "DQN", "SAC", "IMPALA", "APPO")
    ),
)  # fmt: skip

_PHASES = (
    ("env.single_agent_env_runner", "SingleAgentEnvRunner", "sample", "rollout"),
    ("env.multi_agent_env_runner", "MultiAgentEnvRunner", "sample", "rollout"),
    ("core.learner.learner", "Learner", "update", "update"),
    # The values of the whole train batch at once, inside the update.
    ("connectors.learner.general_advantage_estimation", "GeneralAdvantageEstimation", "__call__", "advantages"),
    ("algorithms.algorithm", "Algorithm", "evaluate", "evaluation"),
)


@libraries.register("phases")
def mark_phases() -> None:
    """Runners and learners are actors, and each of those processes marks its own phases."""
    from whyoom.runtime.observe import phases

    for module, owner, method, phase in _PHASES:
        phases.mark_on_import(f"ray.rllib.{module}", f"{owner}.{method}", phase)
