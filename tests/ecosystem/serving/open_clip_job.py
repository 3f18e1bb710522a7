"""open_clip: a tiny random CLIP scores captions against a picture."""

import json

import numpy as np
import open_clip
import torch
from PIL import Image

torch.manual_seed(0)
model = open_clip.CLIP(
    32,
    {"layers": 2, "width": 64, "head_width": 32, "patch_size": 16, "image_size": 64},
    {"layers": 2, "width": 64, "heads": 2},
).eval()
picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (80, 100, 3), dtype=np.uint8))
with torch.no_grad():
    image = model.encode_image(open_clip.image_transform(64, is_train=False)(picture)[None], normalize=True)
    texts = model.encode_text(
        open_clip.tokenize(["a lighthouse", "a cat", "two boats at sea"]), normalize=True
    )
print(json.dumps((10 * image @ texts.T).softmax(1)[0].tolist()))
