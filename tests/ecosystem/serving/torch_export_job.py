"""torch.export: a model with a dynamic batch is exported, saved as .pt2, loaded and run."""

import io
import json

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(
    nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3), nn.Softmax(1)
)
program = torch.export.export(
    net.eval(), (torch.rand(2, 3, 8, 8),), dynamic_shapes=({0: torch.export.Dim("batch")},)
)
file = io.BytesIO()
torch.export.save(program, file)
model = torch.export.load(io.BytesIO(file.getvalue())).module()
print(json.dumps(model(torch.randn(3, 3, 8, 8)).flatten().tolist()))
