"""Fine-tuning with litgpt 0.5.0, as its config_hub has it, on rows of 512 tokens. Gives peak allocated.

A case is MODEL:METHOD:MICRO_BATCH:ACCUMULATED:RANK:ADAPTED, where the last is `all` or `qv`.
"""

import os

import lightning
import torch
from forking import each_case
from lightning.fabric.plugins import BitsandbytesPrecision
from lightning.fabric.strategies import FSDPStrategy
from litgpt import lora, model
from litgpt.utils import chunked_cross_entropy

LENGTH = 512


def make_fabric(method):
    if (ranks := int(os.environ.get("WORLD_SIZE", "1"))) > 1:
        blocks = {model.Block}
        strategy = FSDPStrategy(auto_wrap_policy=blocks, activation_checkpointing_policy=blocks)
        return lightning.Fabric(devices=ranks, strategy=strategy, precision="bf16-true")
    if method == "qlora":
        return lightning.Fabric(devices=1, plugins=BitsandbytesPrecision("nf4", torch.bfloat16))
    return lightning.Fabric(devices=1, precision="bf16-true")


def make_network(name, method, rank, adapted):
    if method == "full":
        return model.GPT(model.Config.from_name(name))
    parts = ("query", "value") if adapted == "qv" else ("query", "key", "value", "projection", "mlp", "head")
    settings = {f"lora_{part}": True for part in parts}
    network = lora.GPT(lora.Config.from_name(name, lora_r=int(rank), lora_alpha=16, lora_dropout=0.05, **settings))
    lora.mark_only_lora_as_trainable(network)
    return network


def finetune(name, method, batch, accumulated, rank=0, adapted=""):
    fabric = make_fabric(method)
    fabric.launch()
    with fabric.init_module(empty_init=fabric.world_size > 1):
        network = make_network(name, method, rank, adapted)
    network = fabric.setup_module(network)
    if method == "qlora":
        import bitsandbytes

        optimizer = bitsandbytes.optim.PagedAdamW(network.parameters())
        plain = network.transformer.wte  # which litgpt keeps, beside the one that replaces it
        network.transformer.wte = bitsandbytes.nn.StableEmbedding(*plain.weight.shape).to(plain.weight)
    else:
        optimizer = torch.optim.AdamW(network.parameters())
    optimizer = fabric.setup_optimizers(optimizer)
    network.max_seq_length = LENGTH
    tokens = torch.randint(1000, (int(batch), LENGTH), device=fabric.device)
    turns = min(int(accumulated), 3)  # a first, a middle and a last
    for turn in range(1, 2 * turns + 1):
        with fabric.no_backward_sync(network, enabled=turn % turns != 0):
            if method == "full":
                logits = network(tokens)
                loss = chunked_cross_entropy(logits[..., :-1, :], tokens[..., 1:])
            else:
                logits = network(tokens, lm_head_chunk_size=128)
                logits[-1] = logits[-1][..., :-1, :]
                loss = chunked_cross_entropy(logits, tokens[..., 1:])
            fabric.backward(loss / turns)
        if turn % turns == 0:
            optimizer.step()
            optimizer.zero_grad()
    return torch.cuda.max_memory_allocated()


each_case(finetune)
