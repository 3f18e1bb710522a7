"""ultralytics: a YOLO11 detector built from its yaml is saved, reloaded and asked for boxes."""

# ruff: noqa: E402  (the settings must come before the imports)
import json
import os
import tempfile

folder = tempfile.TemporaryDirectory()
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=folder.name)
os.chdir(folder.name)

import numpy as np
import torch
from ultralytics import YOLO, settings

settings.update({"sync": False})
torch.manual_seed(0)
model = YOLO("yolo11n.yaml")
with torch.no_grad():  # batch statistics keep the signal alive through random weights
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.fill_(0.3)
    for branch in model.model.model[-1].cv2:  # small boxes, which stay inside the picture
        branch[-1].bias.copy_(-torch.arange(16.0).repeat(4))
    model.model.train()(torch.rand(4, 3, 160, 160))
model.save("detector.pt")

picture = np.random.default_rng(0).integers(0, 256, (160, 160, 3), dtype=np.uint8)
[result] = YOLO("detector.pt").predict(picture, imgsz=160, conf=1e-4, max_det=3, verbose=False)
print(json.dumps(result.boxes.conf.tolist() + (result.boxes.xyxy + 100).flatten().tolist()))
