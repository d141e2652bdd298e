"""sb3-contrib's TQC with a ResNet-18 on a camera: 500,000 steps, of which the first 10,000 only collect.

The actor's and the critic's encoders each keep about 3.4 GiB for 512 pictures, at the same time. The short version
needs 7.54 GiB.
"""

# /// field
# command = "python sb3_tqc.py"
# gpu = "rtx2060"
# verdict = "oom"
# late = "the first update, after warm-up"
# need = [7.1, 8.3]
# short = "--steps 104 --warm-up 100 --evaluate-every 104 --episodes 1"
# small = "--steps 12 --warm-up 10 --evaluate-every 12 --episodes 1 --batch-size 4 --pixels 36"
# ///

import argparse

import torch
import torchvision
from made_up import camera_task
from sb3_contrib import TQC
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback, StopTrainingOnNoModelImprovement
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=500_000)
parser.add_argument("--warm-up", type=int, default=10_000)
parser.add_argument("--evaluate-every", type=int, default=20_000)
parser.add_argument("--episodes", type=int, default=5)
parser.add_argument("--batch-size", type=int, default=512)
parser.add_argument("--pixels", type=int, default=128)
args = parser.parse_args()


class Encoder(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, features_dim=512)
        self.resnet = torchvision.models.resnet18()
        self.resnet.fc = torch.nn.Identity()

    def forward(self, pictures):
        return self.resnet(pictures)


env, test_env = (Monitor(camera_task((3, args.pixels, args.pixels))) for _ in range(2))
model = TQC(
    "CnnPolicy",
    env,
    policy_kwargs={"features_extractor_class": Encoder},
    buffer_size=50_000,
    learning_starts=args.warm_up,
    batch_size=args.batch_size,
    tensorboard_log="board",
    verbose=1,
    seed=0,
)
evaluation = EvalCallback(
    test_env,
    eval_freq=args.evaluate_every,
    n_eval_episodes=args.episodes,
    best_model_save_path="best",
    callback_after_eval=StopTrainingOnNoModelImprovement(5),
)
model.learn(args.steps, callback=[evaluation, CheckpointCallback(100_000, "checkpoints")])
