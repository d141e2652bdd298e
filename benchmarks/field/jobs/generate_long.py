"""transformers' `generate` with a model of Llama-3-8B's shape: 16 prompts of 1,000 tokens, and up to 4,096 more.

The weights take 15.0 GiB, and the cache of 16 x 5,096 tokens 9.95. The short version reaches that length through a
longer prompt, and needs 29.5 GiB with its gaps. The least of the range has none.
"""

# /// field
# command = "python generate_long.py"
# first_step = "LlamaForCausalLM"
# gpu = "rtx4090"
# verdict = "oom"
# late = "generation, after about 3,000 tokens"
# need = [25.3, 31]
# short = "--prompt 5088 --new-tokens 8 --prefill-chunk 256"
# small = "--tiny --prompt 10 --new-tokens 20"
# ///

import argparse

import torch
from made_up import LLAMA_8B, TINY_LLAMA
from transformers import AutoModelForCausalLM, LlamaConfig

parser = argparse.ArgumentParser()
parser.add_argument("--prompt", type=int, default=1000)
parser.add_argument("--new-tokens", type=int, default=4096)
parser.add_argument("--prefill-chunk", type=int)
parser.add_argument("--tiny", action="store_true")
args = parser.parse_args()

with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
    config = LlamaConfig(**(TINY_LLAMA if args.tiny else LLAMA_8B), pad_token_id=0)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    prompts = torch.randint(3, 1000, (16, args.prompt))
tokens = model.generate(
    prompts,
    attention_mask=torch.ones_like(prompts),
    max_new_tokens=args.new_tokens,
    prefill_chunk_size=args.prefill_chunk,
    do_sample=True,
    temperature=0.6,
    top_p=0.9,
)
print("generated", tokens.shape)
