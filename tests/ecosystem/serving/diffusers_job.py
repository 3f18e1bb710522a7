"""diffusers: a tiny random Stable Diffusion pipeline makes a picture with three schedulers."""

import json

import diffusers
import torch

torch.manual_seed(0)
unet = diffusers.UNet2DConditionModel(
    sample_size=16,
    block_out_channels=(32, 64),
    layers_per_block=1,
    down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
    up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
    cross_attention_dim=32,
)
vae = diffusers.AutoencoderKL(
    block_out_channels=(32, 32),
    down_block_types=("DownEncoderBlock2D",) * 2,
    up_block_types=("UpDecoderBlock2D",) * 2,
)
prompt, negative = torch.randn(2, 1, 7, 32)
out = []
for scheduler in (
    diffusers.DDIMScheduler,
    diffusers.EulerAncestralDiscreteScheduler,
    diffusers.UniPCMultistepScheduler,
):
    pipeline = diffusers.StableDiffusionPipeline(
        vae.eval(),
        None,
        None,
        unet.eval(),
        scheduler(steps_offset=1),
        None,
        None,
        requires_safety_checker=False,
    )
    [image] = pipeline(
        prompt_embeds=prompt,
        negative_prompt_embeds=negative,
        num_inference_steps=3,
        generator=torch.Generator().manual_seed(1),
        output_type="np",
    ).images
    out += image.mean((0, 1)).tolist() + (1 + image[9, 13]).tolist()
print(json.dumps(out))
