"""rl-zoo3's PPO on Breakout with its tuned settings: ten million steps, evaluated every 25,000.

The rollout is on the host, and the card sees 256 frames at a time. The short version needs 0.27 GiB.
"""

# /// field
# command = "rl_zoo3 train --algo ppo --env BreakoutNoFrameskip-v4 --seed 0 --save-freq 500000 --tensorboard-log board"
# gpu = "rtx3060"
# verdict = "fits"
# need = [0.22, 0.36]
# short = "--n-timesteps 2048 --eval-freq 2048 --eval-episodes 1 --save-freq 1024"
# small = "--n-timesteps 128 --eval-freq 128 --eval-episodes 1 --save-freq 128 --hyperparams n_steps:16 batch_size:32"
# ///
