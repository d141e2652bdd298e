"""MONAI's trainer teaches a U-Net 105 organs on patches of 96 cubed, and validates on whole scans of 256 cubed.

A scan's scores are 105 x 256^3 floats, 6.56 GiB, and its one-hot prediction and label are as large: 19.7 GiB. The short
version needs 27.6 GiB with its gaps. The least of the range has none.
"""

# /// field
# command = "python monai_unet.py"
# gpu = "rtx4080"
# verdict = "oom"
# late = "validation, after five epochs"
# need = [20, 30]
# short = "--epochs 2 --patches 4 --scans 2 --validate-every 1"
# small = "--epochs 1 --patches 4 --scans 1 --validate-every 1 --patch 32 --scan 40"
# ///

import argparse

import torch
from monai import handlers
from monai.data import DataLoader, Dataset
from monai.engines import SupervisedEvaluator, SupervisedTrainer
from monai.inferers import SlidingWindowInferer
from monai.losses import DiceCELoss
from monai.networks.nets import UNet
from monai.transforms import AsDiscreted

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=300)
parser.add_argument("--patches", type=int, default=500)
parser.add_argument("--scans", type=int, default=20)
parser.add_argument("--validate-every", type=int, default=5)
parser.add_argument("--patch", type=int, default=96)
parser.add_argument("--scan", type=int, default=256)
args = parser.parse_args()
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ORGANS = 105


def volumes(count, side, **options):
    def read(_):
        image = torch.rand(1, 1, side, side).repeat(1, side, 1, 1)
        return {"image": image, "label": (image * ORGANS).to(torch.uint8)}

    return DataLoader(Dataset(range(count), read), **options)


model = UNet(3, 1, ORGANS, channels=(32, 64, 128, 256, 512), strides=(2, 2, 2, 2), num_res_units=2).to(device)
stopper = handlers.EarlyStopHandler(patience=10, score_function=lambda engine: engine.state.metrics["dice"])
evaluator = SupervisedEvaluator(
    device,
    volumes(args.scans, args.scan),
    model,
    inferer=SlidingWindowInferer([args.patch] * 3, sw_batch_size=2),
    postprocessing=AsDiscreted(["pred", "label"], argmax=[True, False], to_onehot=ORGANS),
    key_val_metric={"dice": handlers.MeanDice(output_transform=handlers.from_engine(["pred", "label"]))},
    val_handlers=[
        stopper,
        handlers.StatsHandler(iteration_log=False),
        handlers.CheckpointSaver("checkpoints", {"model": model}, save_key_metric=True),
    ],
)
loss = handlers.from_engine(["loss"], first=True)
trainer = SupervisedTrainer(
    device,
    args.epochs,
    volumes(args.patches, args.patch, batch_size=2, shuffle=True),
    model,
    torch.optim.AdamW(model.parameters(), 1e-4),
    DiceCELoss(to_onehot_y=True, softmax=True),
    train_handlers=[
        handlers.ValidationHandler(args.validate_every, evaluator),
        handlers.StatsHandler(output_transform=loss),
        handlers.TensorBoardStatsHandler(log_dir="board", output_transform=loss),
    ],
)
stopper.set_trainer(trainer)
trainer.run()
