"""One step of timm's benchmark.py --amp. A case is MODEL:MILLION_PARAMETERS:SIDE:BATCH:LAYOUT:MODE."""

import functools

import timm
import torch
from timing import each_case
from timm_inference import create


@functools.lru_cache(1)
def network(name, trains):
    timm.layers.set_fused_attn(not trains)  # the tables of training are from torch 1.12
    return create(name).train(trains)


def prepare(name, parameters, side, batch, layout, mode):
    layout = torch.channels_last if layout == "nhwc" else torch.contiguous_format
    model = network(name, mode == "train").to(memory_format=layout)
    millions = sum(each.numel() for each in model.parameters()) / 1e6
    assert abs(millions - float(parameters)) < 0.01 * millions + 0.01, f"{name} is no longer the table's model"
    images = torch.empty(int(batch), 3, int(side), int(side), device="cuda", memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, nesterov=True, weight_decay=1e-4)

    run = torch.compile(model, dynamic=False) if mode == "compiled" else model

    def infer():
        with torch.no_grad(), torch.autocast("cuda"):
            run(images)

    def train():
        with torch.autocast("cuda"):
            scores = model(images)
            scores = scores[0] if isinstance(scores, tuple) else scores
            loss = torch.nn.functional.cross_entropy(scores, images.new_zeros(len(images), dtype=torch.long))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    if mode == "compiled":
        torch.compiler.reset()
        infer()
    return train if mode == "train" else infer


each_case(prepare)
