"""torchvision: Faster R-CNN and SSDlite, with random weights, find boxes in a picture."""

import json

import torch
from torchvision.models import detection

torch.manual_seed(0)
out = []
for build, options in (
    (
        detection.fasterrcnn_mobilenet_v3_large_320_fpn,
        {"min_size": 128, "max_size": 128, "box_score_thresh": 0.0},
    ),
    (detection.ssdlite320_mobilenet_v3_large, {}),
):
    model = build(weights=None, weights_backbone=None, num_classes=3, **options).eval()
    side = options.get("min_size", 320)
    with torch.no_grad():  # batch statistics keep the signal alive through random weights
        for layer in model.backbone.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.train().momentum = 1.0
                layer.weight.fill_(0.5)
        model.backbone(model.transform(list(torch.rand(4, 3, side, side)))[0].tensors)
        [found] = model.eval()([torch.rand(3, side, side)])
    out += found["scores"][:2].tolist() + (found["boxes"][:2] + 100).flatten().tolist()
print(json.dumps(out))
