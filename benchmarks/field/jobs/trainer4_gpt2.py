"""The Trainer of transformers 4 tunes GPT-2 on 100,000 rows, accumulating 3 batches of 2, and evaluates 48 at once.

An evaluation batch's scores are 48 x 1,024 x 50,257 floats, 9.2 GiB, and the loss makes as much again. The short
version allocates 23.3 GiB, and needs 29.5 with its gaps.
"""

# /// field
# environment = "transformers4"
# command = "python trainer4_gpt2.py"
# gpu = "t4"
# verdict = "oom"
# late = "evaluation, at step 2,000"
# need = [23, 32]
# short = "--rows 12 --epochs 1 --evaluate-every 2 --validation-rows 96"
# small = "--rows 12 --epochs 1 --evaluate-every 2 --validation-rows 4 --tiny"
# ///

import argparse

import torch
from transformers import EarlyStoppingCallback, GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--rows", type=int, default=100_000)
parser.add_argument("--validation-rows", type=int, default=2000)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--evaluate-every", type=int, default=2000)
parser.add_argument("--tiny", action="store_true")
args = parser.parse_args()
config = GPT2Config(n_embd=24, n_layer=1, n_positions=32) if args.tiny else GPT2Config()


class Rows(torch.utils.data.Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        tokens = torch.randint(config.vocab_size, (config.n_positions,))
        return {"input_ids": tokens, "labels": tokens}


settings = TrainingArguments(
    "run",
    num_train_epochs=args.epochs,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=3,
    per_device_eval_batch_size=48,
    eval_strategy="steps",
    eval_steps=args.evaluate_every,
    save_steps=args.evaluate_every,
    save_total_limit=2,
    load_best_model_at_end=True,
    logging_steps=50,
    report_to="none",
)
Trainer(
    GPT2LMHeadModel(config),
    settings,
    train_dataset=Rows(args.rows),
    eval_dataset=Rows(args.validation_rows),
    callbacks=[EarlyStoppingCallback(3)],
).train()
