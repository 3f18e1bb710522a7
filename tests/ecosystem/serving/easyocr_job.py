"""easyocr: its detector and recognizer load random checkpoints, as in Reader, and read a picture."""

import json
import tempfile

import numpy as np
import torch
from easyocr import detection, recognition
from easyocr.craft import CRAFT
from easyocr.model.vgg_model import Model

torch.manual_seed(0)
letters, sizes = "abcdefgh", {"input_channel": 1, "output_channel": 64, "hidden_size": 32}
with tempfile.TemporaryDirectory() as folder:
    torch.save(CRAFT().state_dict(), f"{folder}/detector.pth")
    torch.save(torch.nn.DataParallel(Model(num_class=9, **sizes)).state_dict(), f"{folder}/recognizer.pth")
    detector = detection.get_detector(f"{folder}/detector.pth", quantize=False)
    recognizer, converter = recognition.get_recognizer(
        "generation2", sizes, letters, {}, {}, f"{folder}/recognizer.pth", quantize=False
    )
with torch.no_grad():
    heat, features = detector(torch.rand(1, 3, 64, 96))
line = np.random.default_rng(0).integers(0, 256, (64, 192), dtype=np.uint8)
[(_, text, confidence)] = recognition.get_text(
    letters, 64, 192, recognizer, converter, [([0], line)], workers=0
)
print(
    json.dumps([heat.std().item(), features.std().item(), float(confidence), *(float(ord(c)) for c in text)])
)
