"""Stable-Baselines3's DQN starts to learn after 100,000 of ten million steps. Its layers then take 8 GiB each."""

from stable_baselines3 import DQN

model = DQN(
    "MlpPolicy", "CartPole-v1", learning_starts=100_000, batch_size=2**18, policy_kwargs={"net_arch": [8192, 8192]}
)
print("steps", model.learn(10_000_000).num_timesteps)
