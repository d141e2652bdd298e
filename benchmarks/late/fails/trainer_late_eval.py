"""transformers' Trainer first evaluates at step 20,000, with a batch of 512 whose logits take 15.6 GiB."""

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments

config = LlamaConfig(
    hidden_size=512, intermediate_size=1024, num_hidden_layers=4, num_attention_heads=8, vocab_size=32000
)
ids = torch.randint(32000, (256,))
rows = [{"input_ids": ids, "labels": ids}] * 200_000
args = TrainingArguments(
    "out",
    per_device_train_batch_size=4,
    gradient_accumulation_steps=3,
    per_device_eval_batch_size=512,
    num_train_epochs=2,
    eval_strategy="steps",
    eval_steps=20_000,
    save_steps=5000,
    save_total_limit=2,
    report_to="none",
)
trainer = Trainer(AutoModelForCausalLM.from_config(config), args, train_dataset=rows, eval_dataset=rows[:1024])
print("steps", trainer.train().global_step)
