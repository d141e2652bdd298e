"""PyTorch's own data loader."""

from whyoom.core import libraries
from whyoom.core.libraries import Knob

libraries.add_knobs(Knob("torch.utils.data.dataloader", "DataLoader.batch_size", "samples in a batch"))
