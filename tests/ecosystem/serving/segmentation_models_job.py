"""segmentation_models_pytorch: U-Net, FPN and SegFormer heads on random encoders, with a Dice loss."""

import json

import segmentation_models_pytorch as smp
import torch

torch.manual_seed(0)
image, target = torch.rand(1, 3, 64, 64), torch.randint(3, (1, 64, 64))
out = []
for head, encoder in (("unet", "resnet18"), ("fpn", "mobilenet_v2"), ("segformer", "mit_b0")):
    model = smp.create_model(head, encoder, encoder_weights=None, classes=3).eval()
    with torch.no_grad():
        scores = model(image)
    out += [*scores.std((0, 2, 3)).tolist(), smp.losses.DiceLoss("multiclass")(scores, target).item()]
print(json.dumps(out))
