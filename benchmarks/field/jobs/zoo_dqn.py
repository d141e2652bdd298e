"""rl-zoo3's DQN on Breakout with its tuned settings: ten million steps, of which the first 100,000 only collect.

The buffer is on the host, so the context is most of the need. The short version needs 0.19 GiB.
"""

# /// field
# command = "rl_zoo3 train --algo dqn --env BreakoutNoFrameskip-v4 --seed 0 --save-freq 500000 --tensorboard-log board"
# gpu = "rtx3060"
# verdict = "fits"
# need = [0.16, 0.26]
# short = "--n-timesteps 300 --eval-freq 300 --eval-episodes 1 --save-freq 300 --hyperparams learning_starts:200"
# small = "--n-timesteps 300 --eval-freq 300 --eval-episodes 1 --save-freq 300 --hyperparams learning_starts:200"
# ///
