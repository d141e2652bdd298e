"""Lightning trains DeepLabV3 on street scenes for 100 epochs. Validation keeps every prediction for its metric.

400 predictions of 19 x 512 x 1,024 floats are 14.8 GiB, and `cat` doubles them. The two batches of the sanity check
show little of that. The short version needs 45.4 GiB with its gaps. The least of the range has none.
"""

# /// field
# command = "python lightning_segmenter.py"
# gpu = "rtx3090"
# verdict = "oom"
# late = "the end of the first whole validation"
# need = [31.5, 50]
# short = "--epochs 1 --images 24"
# small = "--epochs 1 --images 4 --validation-images 4 --batch-size 2 --height 32"
# ///

import argparse

import lightning
import torch
import torchvision
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--images", type=int, default=2976)
parser.add_argument("--validation-images", type=int, default=400)
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--height", type=int, default=512)
args = parser.parse_args()


class Streets(Dataset):
    def __init__(self, count, height, width):
        self.count, self.height, self.width = count, height, width

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        image = torch.rand(3, 1, self.width).repeat(1, self.height, 1)
        return image, (image[0] * 19).to(torch.uint8)


class Segmenter(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torchvision.models.segmentation.deeplabv3_resnet50(weights_backbone=None, num_classes=19)
        self.predictions, self.labels = [], []

    def training_step(self, batch):
        loss = torch.nn.functional.cross_entropy(self.net(batch[0])["out"], batch[1].long())
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch):
        self.predictions.append(self.net(batch[0])["out"])
        self.labels.append(batch[1])

    def on_validation_epoch_end(self):
        correct = torch.cat(self.predictions).argmax(1) == torch.cat(self.labels)
        self.log("accuracy", correct.float().mean())
        self.predictions.clear()
        self.labels.clear()

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.01, momentum=0.9)
        return [optimizer], [torch.optim.lr_scheduler.PolynomialLR(optimizer, args.epochs)]


callbacks = [
    ModelCheckpoint(monitor="accuracy", mode="max", save_last=True),
    EarlyStopping("accuracy", mode="max", patience=10),
    LearningRateMonitor(),
]
lightning.Trainer(max_epochs=args.epochs, callbacks=callbacks).fit(
    Segmenter(),
    DataLoader(Streets(args.images, args.height, args.height), args.batch_size, shuffle=True),
    DataLoader(Streets(args.validation_images, args.height, 2 * args.height), args.batch_size),
)
