"""What timm's benchmark.py does with --amp. A case is MODEL:SIDE:BATCH. Gives the id of its process."""

import os

import timm
import torch
from forking import each_case


def create(name):
    """On the meta device where it can be, since initialising the weights would take most of the time."""
    try:
        with torch.device("meta"):
            model = timm.create_model(name)
        if not any(torch.is_tensor(value) for module in model.modules() for value in vars(module).values()):
            return model.to_empty(device="cuda")  # which would leave such a tensor behind
    except (NotImplementedError, RuntimeError):
        pass
    return timm.create_model(name).cuda()


def infer(name, side, batch):
    torch.backends.cudnn.benchmark = True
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


each_case(infer)
