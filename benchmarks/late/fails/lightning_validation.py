"""Lightning's validation, after a long epoch, makes a 16 GiB tensor. The argument `stop` adds early stopping."""

# options: --gpu rtx3080

import sys

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return torch.zeros(256)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(*(nn.Linear(256, 256) for _ in range(8)))

    def training_step(self, batch, _):
        loss = self.net(batch).square().mean()
        self.log("train", loss)
        return loss

    def validation_step(self, batch, _):
        print("VALIDATION RAN in epoch", self.current_epoch)
        codes = self.net(batch).repeat(512, 1)
        self.log("val", (codes @ codes.T).mean())  # 65,536 squared floats

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


callbacks = [lightning.pytorch.callbacks.EarlyStopping("val")] if "stop" in sys.argv else []
trainer = lightning.Trainer(
    max_epochs=1, num_sanity_val_steps=0, callbacks=callbacks, logger=False, enable_progress_bar=False
)
trainer.fit(Model(), DataLoader(Rows(55_000), 128), DataLoader(Rows(256), 128))
