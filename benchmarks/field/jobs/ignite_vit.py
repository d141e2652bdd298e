"""PyTorch-Ignite trains timm's ViT-B/16 on 50,000 pictures for 90 epochs, in batches of 64 from two workers.

The short version needs 8.50 GiB, and every batch is alike or smaller.
"""

# /// field
# command = "python ignite_vit.py"
# gpu = "t4"
# verdict = "fits"
# need = [8.1, 9.2]
# short = "--epochs 2 --pictures 256 --validation-pictures 128"
# small = "--epochs 1 --pictures 4 --validation-pictures 2 --batch-size 2 --model vit_tiny_patch16_224"
# ///

import argparse

import timm
import torch
from ignite.engine import Events, create_supervised_evaluator, create_supervised_trainer
from ignite.handlers import EarlyStopping, ModelCheckpoint, ProgressBar, TerminateOnNan
from ignite.metrics import Accuracy, Loss
from torch.utils.data import DataLoader
from torchvision.datasets import FakeData
from torchvision.transforms import ToTensor

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=90)
parser.add_argument("--pictures", type=int, default=50_000)
parser.add_argument("--validation-pictures", type=int, default=5000)
parser.add_argument("--batch-size", type=int, default=64)
parser.add_argument("--model", default="vit_base_patch16_224")
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"


def loader(count, shuffle):
    pictures = FakeData(count, num_classes=100, transform=ToTensor())
    return DataLoader(pictures, args.batch_size, shuffle, num_workers=2, pin_memory=device == "cuda")


def accuracy(engine):
    return engine.state.metrics["accuracy"]


model = timm.create_model(args.model, num_classes=100).to(device)
optimizer, loss = torch.optim.AdamW(model.parameters(), 3e-4), torch.nn.CrossEntropyLoss()
trainer = create_supervised_trainer(model, optimizer, loss, device)
evaluator = create_supervised_evaluator(model, {"accuracy": Accuracy(), "loss": Loss(loss)}, device)
validation = loader(args.validation_pictures, shuffle=False)
ProgressBar().attach(trainer, output_transform=lambda value: {"loss": value})
trainer.add_event_handler(Events.ITERATION_COMPLETED, TerminateOnNan())
trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: print(evaluator.run(validation).metrics))
saver = ModelCheckpoint("checkpoints", n_saved=2, score_function=accuracy, require_empty=False)
evaluator.add_event_handler(Events.COMPLETED, saver, {"model": model, "optimizer": optimizer})
evaluator.add_event_handler(Events.COMPLETED, EarlyStopping(10, accuracy, trainer))
trainer.run(loader(args.pictures, shuffle=True), args.epochs)
