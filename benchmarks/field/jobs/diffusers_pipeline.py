"""diffusers' pipeline, with models of Stable Diffusion 1.5's shape, draws 16 pictures of 768 pixels in 50 steps.

The decoder holds three tensors of 16 x 256 x 768 x 768 halves, 13.5 GiB, beside 1.8 of weights. The short version needs
15.6 GiB.
"""

# /// field
# command = "python diffusers_pipeline.py"
# first_step = "UNet2DConditionModel"
# gpu = "rtx3060"
# verdict = "oom"
# late = "decoding, after the last step"
# need = [15, 17]
# short = "--steps 2"
# small = "--steps 2 --pictures 1 --pixels 64 --width 32"
# ///

import argparse

import torch
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=50)
parser.add_argument("--pictures", type=int, default=16)
parser.add_argument("--pixels", type=int, default=768)
parser.add_argument("--width", type=int, default=320)
args = parser.parse_args()
device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)

with torch.device(device):
    widths = [args.width * times for times in (1, 2, 4, 4)]
    unet = UNet2DConditionModel(sample_size=64, block_out_channels=widths, cross_attention_dim=768).to(dtype)
    vae = AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[128, 256, 512, 512],
        layers_per_block=2,
        sample_size=512,
    ).to(dtype)
    prompt, negative = torch.randn(2, 1, 77, 768, dtype=dtype)
pipeline = StableDiffusionPipeline(
    vae=vae.eval(),
    unet=unet.eval(),
    scheduler=DDIMScheduler(steps_offset=1, clip_sample=False),
    text_encoder=None,
    tokenizer=None,
    safety_checker=None,
    feature_extractor=None,
    requires_safety_checker=False,
)
pictures = pipeline(
    prompt_embeds=prompt,
    negative_prompt_embeds=negative,
    height=args.pixels,
    width=args.pixels,
    num_inference_steps=args.steps,
    num_images_per_prompt=args.pictures,
).images
for number, picture in enumerate(pictures):
    picture.save(f"{number}.jpg")
