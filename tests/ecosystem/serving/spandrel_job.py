"""spandrel: recognises two super-resolution networks from their checkpoints, and enlarges a picture."""

import json
import tempfile

import torch
from spandrel import ModelLoader
from spandrel.architectures.ESRGAN import ESRGAN
from spandrel.architectures.SwinIR import SwinIR

torch.manual_seed(0)
image = torch.rand(1, 3, 16, 16)
swin = SwinIR(
    img_size=16,
    embed_dim=24,
    depths=[2],
    num_heads=[2],
    window_size=8,
    upscale=2,
    upsampler="pixelshuffledirect",
)
out = []
for network in (ESRGAN(num_filters=16, num_blocks=1, scale=2), swin):
    with tempfile.TemporaryDirectory() as folder:
        torch.save(network.state_dict(), f"{folder}/model.pth")
        larger = ModelLoader().load_from_file(f"{folder}/model.pth").eval()(image)
    out += [float(larger.shape[-1]), larger.mean().item(), larger.std().item()]
print(json.dumps(out))
