"""Stable-Baselines3, and with it sb3-contrib and the user's own algorithms."""

from whyoom.core import libraries
from whyoom.core.libraries import Knob


def _on_policy(module: str, algorithm: str) -> list[Knob]:
    return [
        Knob(module, f"{algorithm}.batch_size", "rows in a minibatch", 2, ("n_steps", "n_envs"), "the rollout"),
        Knob(module, f"{algorithm}.n_steps", "steps of each environment in a rollout, on the host", 2),
    ]


def _off_policy(module: str, algorithm: str) -> list[Knob]:
    return [
        Knob(module, f"{algorithm}.batch_size", "rows in a minibatch"),
        Knob(module, f"{algorithm}.buffer_size", "transitions in the replay buffer, on the host"),
    ]


_SB3, _CONTRIB = "stable_baselines3", "sb3_contrib"

libraries.add_knobs(
    *_on_policy(f"{_SB3}.ppo.ppo", "PPO"),
    *_on_policy(f"{_CONTRIB}.ppo_mask.ppo_mask", "MaskablePPO"),
    *_on_policy(f"{_CONTRIB}.ppo_recurrent.ppo_recurrent", "RecurrentPPO"),
    *_on_policy(f"{_CONTRIB}.trpo.trpo", "TRPO"),
    Knob(f"{_SB3}.a2c.a2c", "A2C.n_steps", "steps of each environment in an update"),
    *(knob for name in ("DQN", "SAC", "TD3", "DDPG") for knob in _off_policy(f"{_SB3}.{name.lower()}", name)),
    *(knob for name in ("QRDQN", "TQC", "CrossQ") for knob in _off_policy(f"{_CONTRIB}.{name.lower()}", name)),
    Knob(f"{_SB3}.common.env_util", "make_vec_env.n_envs", "environments"),
)
