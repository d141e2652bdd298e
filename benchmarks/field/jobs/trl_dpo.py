"""`trl dpo` tunes all of a model of Llama-3.2-1B's shape on 2,000 pairs, for its default three epochs.

Weights, gradients, Adam's state and the reference model are five copies of 4.6 GiB, and the activations pass what is
left of the card. The short version needs 27.2 GiB.
"""

# /// field
# prepare = true
# command = """trl dpo --model_name_or_path model --dataset_name pairs --output_dir run --report_to tensorboard
#     --eval_strategy steps --eval_steps 250 --save_steps 250 --save_total_limit 2 --load_best_model_at_end"""
# gpu = "rtx4090"
# verdict = "oom"
# need = [25.7, 30]
# short = "--max_steps 3 --eval_steps 3 --save_steps 3"
# small = """--model_name_or_path tiny --use_cpu --bf16 false --max_length 256
#     --max_steps 2 --eval_steps 2 --save_steps 2"""
# ///

from made_up import LLAMA_1B, text, write_llamas, write_rows


def pair():
    """Answers are often cut at the default 1,024 tokens, so nearly every batch has that length."""
    return {"prompt": text(20, 200), "chosen": " " + text(100, 1200), "rejected": " " + text(100, 1200)}


write_llamas(LLAMA_1B)
write_rows("pairs/train.jsonl", 2000, pair)
write_rows("pairs/test.jsonl", 64, pair)
