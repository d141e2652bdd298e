"""Llama 3.2 3B as PEFT's comparison of methods trains it. A case is `lora`, `dora` or `full`. Gives peak reserved.

The real rows are uneven, and at most 768 tokens long. These all have that length.
"""

import torch
from forking import each_case
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM  # noqa: F401  (imported before the forks)

SHAPE = {"hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 28, "num_attention_heads": 24}


def train(method):
    config = LlamaConfig(**SHAPE, num_key_value_heads=8, vocab_size=128256, tie_word_embeddings=True)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    if method != "full":
        model = get_peft_model(model, LoraConfig(r=32, lora_alpha=64, use_dora=method == "dora"))
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(1000, (4, 768), device="cuda")
    for _ in range(2):
        optimizer.zero_grad()
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
    return torch.cuda.max_memory_reserved()


each_case(train)
