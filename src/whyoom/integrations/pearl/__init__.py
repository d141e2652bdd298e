"""Meta's Pearl."""

from whyoom.core import libraries
from whyoom.core.libraries import Knob

_LEARNERS = "pearl.policy_learners.sequential_decision_making"

libraries.add_knobs(
    Knob(f"{_LEARNERS}.soft_actor_critic", "SoftActorCritic.batch_size", "rows in a batch"),
    Knob(f"{_LEARNERS}.soft_actor_critic_continuous", "ContinuousSoftActorCritic.batch_size", "rows in a batch"),
    Knob(f"{_LEARNERS}.deep_q_learning", "DeepQLearning.batch_size", "rows in a batch"),
    Knob(f"{_LEARNERS}.ppo", "ProximalPolicyOptimization.batch_size", "rows in a batch"),
    Knob("pearl.replay_buffers.basic_replay_buffer", "BasicReplayBuffer.capacity", "transitions kept"),
    Knob("pearl.history_summarization_modules.lstm_history_summarization_module",
         "LSTMHistorySummarizationModule.history_length", "steps in each history"),
)  # fmt: skip


@libraries.register("phases")
def mark_phases() -> None:
    """Marks an agent's acting and learning."""
    from whyoom.runtime.observe import phases

    for method, name in (("act", "rollout"), ("observe", "rollout"), ("learn", "update"), ("learn_batch", "update")):
        phases.mark_on_import("pearl.pearl_agent", f"PearlAgent.{method}", name)
