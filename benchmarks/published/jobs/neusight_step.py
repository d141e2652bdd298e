"""A pass in float32 with eager attention, as NeuSight timed it. A case is MODEL:MODE:LENGTH:BATCH."""

import functools

import torch
import transformers as hf
from timing import each_case

BERT = hf.BertConfig(hidden_size=1024, intermediate_size=4096, num_attention_heads=16, num_hidden_layers=24)
CONFIGS = {
    "bert_large": BERT,
    "gpt2_large": hf.GPT2Config(n_embd=1280, n_head=20, n_layer=36),
    "gpt3_xl": hf.GPT2Config(n_embd=3072, n_head=24, n_layer=24, n_positions=2048),
    "gpt3_27": hf.GPT2Config(n_embd=2560, n_head=32, n_layer=32, n_positions=2048),
    "opt_13": hf.OPTConfig(
        hidden_size=2048, ffn_dim=8192, num_attention_heads=32, num_hidden_layers=24, word_embed_proj_dim=2048
    ),
}


@functools.lru_cache(1)
def network(name, trains):
    bert = hf.AutoModelForPreTraining if trains else hf.AutoModelForSequenceClassification
    kind = bert if name == "bert_large" else hf.AutoModelForCausalLM
    with torch.device("cuda"):
        return kind.from_config(CONFIGS[name], attn_implementation="eager").train(trains)


def prepare(name, mode, length, batch):
    model, tokens = network(name, mode == "train"), torch.ones(int(batch), int(length), dtype=torch.long, device="cuda")

    def run():
        with torch.set_grad_enabled(mode == "train"):
            logits = model(tokens)[0]
        if mode == "train":
            torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten()).backward()

    if mode == "train":
        run()  # the gradients are never cleared, so each timed pass adds to them
    return run


each_case(prepare)
