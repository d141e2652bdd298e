"""What benchmark.py of timm 1.0.24 does with --amp --reparam --fast-norm. A case is MODEL:SIDE:BATCH.

The tables do not name their flags. Their counts of parameters show the second. Without the third, EVA-02's batches that
ran would hold more tensors than the card has memory. Gives the id of the case's process.
"""

import os

import timm
import torch
from forking import each_case
from timm.utils import reparameterize_model


def create(name):
    """On the meta device where it can be, since initialising the weights would take most of the time."""
    try:
        with torch.device("meta"):
            model = reparameterize_model(timm.create_model(name), inplace=True)
        if not any(torch.is_tensor(value) for module in model.modules() for value in vars(module).values()):
            return model.to_empty(device="cuda")  # which would leave such a tensor behind
    except (NotImplementedError, RuntimeError):
        pass
    return reparameterize_model(timm.create_model(name), inplace=True).cuda()


def infer(name, side, batch):
    torch.backends.cudnn.benchmark = True
    timm.layers.set_fast_norm()
    model = create(name).eval()
    # On the tables' torch 2.9.1, autocast keeps its copies of the weights under inference_mode too. Later versions
    # keep them only under no_grad, so this is what makes the same requests on every version.
    with torch.no_grad():
        images = torch.randn(int(batch), 3, int(side), int(side), device="cuda")
        for _ in range(3):
            with torch.autocast("cuda"):
                model(images)
    torch.cuda.synchronize()
    return os.getpid()


if __name__ == "__main__":
    each_case(infer)
