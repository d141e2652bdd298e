"""`trl grpo` tunes a model of Llama-3.2-1B's shape on 2,000 prompts, with 8 completions of up to 512 tokens each.

Weights, gradients and Adam's state are four copies of 4.6 GiB. The most of the range adds a fifth for Adam's step, and
three of the completions' scores, 8 x 512 x 128,256 floats or 2.0 GiB. This is arithmetic alone, not yet held against
the short version, which takes minutes.
"""

# /// field
# prepare = true
# command = """trl grpo --model_name_or_path model --dataset_name prompts --reward_funcs rewards.variety
#     --output_dir run --report_to tensorboard --eval_strategy steps --eval_steps 500 --save_total_limit 2"""
# gpu = "a100-80gb"
# verdict = "fits"
# need = [18.8, 30]
# short = "--max_steps 2 --eval_strategy no"
# small = """--model_name_or_path tiny --use_cpu --bf16 false --max_completion_length 8
#     --max_steps 2 --eval_steps 2"""
# ///

from pathlib import Path

from made_up import LLAMA_1B, text, write_llamas, write_rows

write_llamas(LLAMA_1B)
write_rows("prompts/train.jsonl", 2000, lambda: {"prompt": text(96, 128)})
write_rows("prompts/test.jsonl", 16, lambda: {"prompt": text(96, 128)})
Path("rewards.py").write_text(
    "def variety(completions, **_):\n    return [len(set(text.split())) / 100 for text in completions]\n"
)
