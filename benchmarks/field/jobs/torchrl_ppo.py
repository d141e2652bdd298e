"""TorchRL's PPOTrainer on pixels: a million frames, collected 1,024 at a time from four environments.

The largest pass is the critic's over all 1,024 frames, for the advantages. The short version needs 0.76 GiB.
"""

# /// field
# command = "python torchrl_ppo.py"
# gpu = "rtx3060"
# verdict = "fits"
# need = [0.6, 1.05]
# short = "--frames 3072 --evaluate-every 2"
# small = "--frames 256 --frames-per-batch 64 --batch-size 32 --evaluate-every 3"
# ///

import argparse

import torch
from made_up import camera_task
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, SamplerWithoutReplacement, TensorDictReplayBuffer
from torchrl.envs import Compose, ExplorationType, GymWrapper, RewardSum, SerialEnv, TransformedEnv
from torchrl.modules import MLP, ConvNet, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE
from torchrl.record import CSVLogger
from torchrl.trainers.algorithms import PPOTrainer
from torchrl.trainers.trainers import EarlyStopping, LogValidationReward

parser = argparse.ArgumentParser()
parser.add_argument("--frames", type=int, default=1_024_000)
parser.add_argument("--frames-per-batch", type=int, default=1024)
parser.add_argument("--batch-size", type=int, default=256)
parser.add_argument("--evaluate-every", type=int, default=20)
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"


class Scale(torch.nn.Module):
    def forward(self, pixels):
        return pixels / 255


def network(outputs, *last):
    encoder = ConvNet(3, num_cells=[32, 64, 64], kernel_sizes=[8, 4, 3], strides=[4, 2, 1])
    return torch.nn.Sequential(Scale(), encoder, MLP(3136, outputs, num_cells=[512]), *last).to(device)


def task():
    return GymWrapper(camera_task((3, 84, 84)), device=device)


env = TransformedEnv(SerialEnv(4, task), Compose(RewardSum()))
policy = TensorDictModule(network(4, NormalParamExtractor()), ["observation"], ["loc", "scale"])
actor = ProbabilisticActor(policy, ["loc", "scale"], distribution_class=TanhNormal, return_log_prob=True)
critic = ValueOperator(network(1), ["observation"])
loss = ClipPPOLoss(actor, critic)
storage = LazyTensorStorage(args.frames_per_batch, device=device)
trainer = PPOTrainer(
    collector=Collector(env, actor, frames_per_batch=args.frames_per_batch, total_frames=args.frames, device=device),
    total_frames=args.frames,
    frame_skip=1,
    optim_steps_per_batch=args.frames_per_batch // args.batch_size,
    num_epochs=4,
    loss_module=loss,
    gae=GAE(gamma=0.99, lmbda=0.95, value_network=critic, device=device),
    optimizer=torch.optim.Adam(loss.parameters(), 3e-4),
    replay_buffer=TensorDictReplayBuffer(
        storage=storage, sampler=SamplerWithoutReplacement(), batch_size=args.batch_size
    ),
    logger=CSVLogger("ppo", "logs"),
    save_trainer_file="trainer.pt",
    save_trainer_interval=args.evaluate_every * args.frames_per_batch,
)
LogValidationReward(
    record_interval=args.evaluate_every,
    record_frames=200,
    frame_skip=1,
    policy_exploration=actor,
    environment=TransformedEnv(task(), Compose(RewardSum())),  # the hook closes it after each batch, so no SerialEnv
    exploration_type=ExplorationType.DETERMINISTIC,
).register(trainer)
EarlyStopping(monitor="r_evaluation", mode="max", patience=400_000).register(trainer)
trainer.train()
