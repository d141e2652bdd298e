"""A library's own way to save memory is found, spelled as its manual does, and checked on the real library."""

import re

import pytest
from support import EXACT, reported, write

pytestmark = pytest.mark.slow

DECODER = """
    import torch
    from diffusers import AutoencoderKL

    kinds = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    vae = AutoencoderKL(**kinds, block_out_channels=[64] * 3, sample_size=512, mid_block_add_attention=False).eval()
"""
TILES = """
    vae.cuda()
    with torch.no_grad():
        vae.decode(torch.randn(1, 4, 256, 256, device="cuda"))
"""
PIPELINE = """
    from diffusers import DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel

    kinds = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = UNet2DConditionModel(**kinds, block_out_channels=[1024], layers_per_block=1, cross_attention_dim=32)
    pipe = StableDiffusionPipeline(vae, None, None, unet.eval(), DDIMScheduler(), None, None, None, False)
    pipe.to("cuda")
    pipe(prompt_embeds=torch.zeros(1, 77, 32), guidance_scale=0, height=64, width=64, num_inference_steps=2)
"""
LLAMA = """
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    sizes = dict(vocab_size=1000, hidden_size={width}, intermediate_size=4 * {width}, num_hidden_layers=8)
    LlamaConfig(**sizes).save_pretrained("m")
    model = AutoModelForCausalLM.from_pretrained("m", dtype=torch.float16, device_map="cuda")
"""
TRAINING = """
    model.train()
    for tokens in torch.ones(2, 24, 512, dtype=torch.long, device="cuda"):
        model(tokens, labels=tokens).loss.backward()
"""
GENERATION = """
    model.generate(torch.ones(1, 16, dtype=torch.long, device="cuda"), max_new_tokens=2)
"""
SHARDED = """
    import torch
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("nccl")
    with torch.device("meta"):
        model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(16)))
    for layer in model:
        fully_shard(layer, reshard_after_forward=False)
    fully_shard(model).to_empty(device="cuda")
    model(torch.randn(8, 4096, device="cuda")).mean().backward()
"""
RANKS = ("--world", "8", "-m", "torch.distributed.run", "--nproc-per-node", "8")
# The job, what its patch must hold, and whether that changes results, and the card's size.
JOBS = {
    "tiles": (DECODER + TILES, r"\+vae.enable_tiling\(\)", True, 700),
    "offload": (DECODER + PIPELINE, r'-pipe.to\("cuda"\)\n\+pipe.enable_\w+_cpu_offload\(\)', False, 700),
    "recomputing": (LLAMA.format(width=512) + TRAINING, r"\+model.[a-z]+_checkpointing_enable\(\)", False, 1300),
    "4 bits on a T4": (LLAMA.format(width=2560) + GENERATION, 'bnb_4bit_compute_dtype="float16"', True, 1300),
    "resharding": (SHARDED, "reshard_after_forward=True", False, 1000),
}


@pytest.mark.parametrize("kind", JOBS)
def test_the_librarys_switch(kind, tmp_path):
    script, pattern, changes_results, mib = JOBS[kind]
    write(tmp_path / "job.py", script)
    launcher = RANKS if script is SHARDED else ()
    card = ("--gpu", "t4", "--memory", f"{mib}MiB", *EXACT)
    done = reported("fix", *card, *launcher, "job.py", cwd=tmp_path, timeout=400)
    found = done.json["fix"]
    assert done.status == 0 and re.search(pattern, found["patch"]) and len(found["changes"]) == 1, done
    assert found["changes_results"] == changes_results
