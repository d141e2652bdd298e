"""accelerate shards a model of Llama-3-8B's shape over eight cards with FSDP2, and tunes it for 10,000 steps.

An eighth of the weights and of Adam's state is 11.2 GiB, and a row of 2,048 tokens keeps about 17 more. The short
version needs 29.5 GiB. It saves no sharded checkpoint, which adds no whole copy of the model.
"""

# /// field
# command = """accelerate launch --num_processes 8 --num_machines 1 --mixed_precision bf16 --dynamo_backend no
#     --use_fsdp --fsdp_version 2 --fsdp_auto_wrap_policy TRANSFORMER_BASED_WRAP --fsdp_reshard_after_forward true
#     --fsdp_state_dict_type SHARDED_STATE_DICT --fsdp_cpu_ram_efficient_loading false accelerate_fsdp2.py"""
# gpu = "a100-40gb"
# options = "--world 8"
# verdict = "fits"
# need = [28, 33]
# short = "--steps 2 --evaluate-every 2 --validation-rows 8"
# ///

import argparse

import torch
from accelerate import Accelerator
from made_up import LLAMA_8B
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, LlamaConfig, get_cosine_schedule_with_warmup

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=10_000)
parser.add_argument("--evaluate-every", type=int, default=500)
parser.add_argument("--save-every", type=int, default=1000)
parser.add_argument("--validation-rows", type=int, default=256)
args = parser.parse_args()


def rows(count):
    return DataLoader(range(count), collate_fn=lambda indices: torch.randint(1000, (len(indices), 2048)))


accelerator = Accelerator(log_with="tensorboard", project_dir="run")
accelerator.init_trackers("llama")
if accelerator.is_main_process:
    LlamaConfig(**LLAMA_8B, use_cache=False).save_pretrained("model")  # a simulation needs no weights
accelerator.wait_for_everyone()
model = AutoModelForCausalLM.from_pretrained("model", dtype=torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
scheduler = get_cosine_schedule_with_warmup(optimizer, 100, args.steps * accelerator.num_processes)
model, optimizer, scheduler, training, validation = accelerator.prepare(
    model, optimizer, scheduler, rows(args.steps * accelerator.num_processes), rows(args.validation_rows)
)
best, best_step = float("inf"), 0
for step, tokens in enumerate(training, 1):
    model.train()
    loss = model(tokens, labels=tokens).loss
    accelerator.backward(loss)
    accelerator.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    scheduler.step()
    optimizer.zero_grad()
    if step % 10 == 0:
        accelerator.log({"loss": loss.item()}, step)
    if step % args.save_every == 0:
        accelerator.save_state(f"run/step{step}")
    if step % args.evaluate_every == 0:
        model.eval()
        with torch.no_grad():
            losses = [accelerator.gather_for_metrics(model(row, labels=row).loss[None]) for row in validation]
        score = torch.cat(losses).mean().item()
        accelerator.log({"validation_loss": score}, step)
        if score < best:
            best, best_step = score, step
        elif step - best_step >= 5 * args.evaluate_every:
            break
accelerator.end_training()
