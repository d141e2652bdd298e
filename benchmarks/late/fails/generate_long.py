"""16 prompts of 1,000 tokens, and up to 4,096 new ones, from a model of Llama-3-8B's shape."""

# options: --gpu rtx4090

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

config = LlamaConfig(
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    vocab_size=128256,
    max_position_embeddings=8192,
)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
prompts = torch.randint(3, 50000, (16, 1000), device="cuda")
print(
    "generated",
    model.generate(prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=4096, pad_token_id=1).shape,
)
