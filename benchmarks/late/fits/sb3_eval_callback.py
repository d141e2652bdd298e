"""Stable-Baselines3's EvalCallback with log_path, as rl-zoo3 sets it up."""

# options: --gpu rtx3080

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env

callback = EvalCallback(make_vec_env("Acrobot-v1", 1), n_eval_episodes=5, eval_freq=500, log_path="logs")
PPO("MlpPolicy", make_vec_env("Acrobot-v1", 8), n_steps=128, device="cuda").learn(1_000_000, callback)
