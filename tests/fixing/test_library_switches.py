"""A library's own way to save memory is found, spelled as its manual does, and checked on the real library."""

import importlib.util
import json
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
FLAT = """
    import torch
    from torch.distributed import fsdp

    torch.distributed.init_process_group("nccl")
    model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, device="meta") for _ in range(16)))
    policy, strategy = fsdp.wrap.ModuleWrapPolicy({torch.nn.Linear}), fsdp.ShardingStrategy.SHARD_GRAD_OP
    model = fsdp.FullyShardedDataParallel(model, None, strategy, auto_wrap_policy=policy, device_id=0)
    model(torch.randn(8, 4096, device="cuda")).mean().backward()
"""
ZERO = """
    import deepspeed, torch

    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048, device="cuda") for _ in range(16)))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config="zero.json")[0]
    for _ in range(2):
        engine.backward(engine(torch.randn(8, 2048, device="cuda")).mean())
        engine.step()
"""
ZERO_JSON = {
    "train_micro_batch_size_per_gpu": 8,
    "zero_optimization": {"stage": 0, "reduce_bucket_size": 2**22, "allgather_bucket_size": 2**22},
}
PICTURE = """
    import PIL.Image, torch, transformers

    sizes = dict(depth=1, embed_dim=1280, hidden_size=64)
    tower = transformers.models.qwen2_vl.modeling_qwen2_vl.Qwen2VisionTransformerPretrainedModel
    model = tower(transformers.Qwen2VLConfig(vision_config=sizes).vision_config).half().cuda()
    processor = transformers.Qwen2VLImageProcessor(min_pixels=3136, max_pixels=2048 * 2048)
    picture = processor(PIL.Image.new("RGB", (2048, 2048)), return_tensors="pt").to("cuda")
    with torch.no_grad():
        model(picture.pixel_values, picture.image_grid_thw)
"""
TOKENIZER = """
    import datasets, tokenizers, transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"pad": 0, "end": 1, "a": 2}, "a"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="pad", eos_token="end").save_pretrained("m")
"""
CONTRASTIVE = """
    import sentence_transformers as st
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    transformers.BertConfig(num_hidden_layers=2, vocab_size=8).save_pretrained("m")
    model, rows = st.SentenceTransformer("m"), datasets.Dataset.from_dict(dict.fromkeys("qp", ["a " * 120] * 256))
    settings = st.SentenceTransformerTrainingArguments("run", num_train_epochs=1, per_device_train_batch_size=128)
    st.SentenceTransformerTrainer(model, settings, rows, loss=MultipleNegativesRankingLoss(model)).train()
"""
PREFERENCES = """
    import trl

    sizes = dict(vocab_size=8, hidden_size=1024, intermediate_size=4096, num_hidden_layers=4)
    transformers.LlamaConfig(**sizes, architectures=["LlamaForCausalLM"]).save_pretrained("m")
    rows = datasets.Dataset.from_dict(dict.fromkeys(["prompt", "chosen", "rejected"], [" a a"] * 16))
    trl.DPOTrainer("m", args=trl.DPOConfig("run", max_steps=2, bf16=False), train_dataset=rows).train()
"""
LOGITS = """
    import torch, transformers

    sizes = dict(vocab_size=128_000, hidden_size=128, intermediate_size=256, num_attention_heads=2, num_hidden_layers=2)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
    rows = [dict.fromkeys(["input_ids", "labels"], torch.ones(2048, dtype=torch.long))] * 2
    settings = transformers.TrainingArguments("run", num_train_epochs=1, per_device_train_batch_size=1)
    transformers.Trainer(model, settings, train_dataset=rows).train()
"""
RANKS = ("--world", "8", "-m", "torch.distributed.run", "--nproc-per-node", "8")
# The job, what its patch must hold, and whether that changes results, and the card's size.
JOBS = {
    "tiles": (DECODER + TILES, r"\+vae.enable_tiling\(\)", True, 700),
    "offload": (DECODER + PIPELINE, r'-pipe.to\("cuda"\)\n\+pipe.enable_\w+_cpu_offload\(\)', False, 700),
    "recomputing": (LLAMA.format(width=512) + TRAINING, r"\+model.[a-z]+_checkpointing_enable\(\)", False, 1300),
    "4 bits on a T4": (LLAMA.format(width=2560) + GENERATION, 'bnb_4bit_compute_dtype="float16"', True, 1300),
    "resharding": (SHARDED, "reshard_after_forward=True", False, 1000),
    "full sharding": (FLAT, "FULL_SHARD", False, 1000),
    "fewer pixels": (PICTURE, r"\+.*max_pixels=\d", True, 600),
    "deepspeed": (ZERO, r'\+.*"stage": [12]', True, 1000),
    "sentence_transformers": (TOKENIZER + CONTRASTIVE, r"\+.*CachedMultiple.*mini_batch_size", False, 1500),
    "trl": (TOKENIZER + PREFERENCES, "precompute_ref_log_probs=True", False, 1250),
    "liger_kernel": (LOGITS, "use_liger_kernel=True", True, 1500),
}
NOT_SET_UP = ("deepspeed", "sentence_transformers", "trl", "liger_kernel")  # by scripts/setup


@pytest.mark.parametrize("kind", JOBS)
def test_the_librarys_switch(kind, tmp_path):
    if kind in NOT_SET_UP and not importlib.util.find_spec(kind):
        pytest.skip(f"{kind} is not installed")
    script, pattern, changes_results, mib = JOBS[kind]
    write(tmp_path / "job.py", script)
    write(tmp_path / "zero.json", json.dumps(ZERO_JSON, indent=2))
    launcher = RANKS if script in (SHARDED, FLAT, ZERO) else ()
    card = ("--gpu", "t4", "--memory", f"{mib}MiB", *EXACT)
    done = reported("fix", *card, *launcher, "job.py", cwd=tmp_path, timeout=400)
    found = done.json["fix"]
    assert done.status == 0 and re.search(pattern, found["patch"]) and len(found["changes"]) == 1, done
    assert found["changes_results"] == changes_results
