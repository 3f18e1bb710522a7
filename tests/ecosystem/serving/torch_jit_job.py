"""torch.jit: a traced model and a scripted one with a branch are saved, loaded, frozen and run."""

import io
import json

import torch
from torch import nn


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)

    def forward(self, x: torch.Tensor, twice: bool = False) -> list[torch.Tensor]:
        y = self.layer(x).sigmoid()
        return [y, y * 2] if twice else [y]


def reloaded(model):
    file = io.BytesIO()
    torch.jit.save(model, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


torch.manual_seed(0)
net = nn.Sequential(
    nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
).eval()
traced = torch.jit.freeze(reloaded(torch.jit.trace(net, torch.rand(1, 3, 8, 8))))
features = traced(torch.randn(2, 3, 10, 10))
print(
    json.dumps(
        features.flatten().tolist() + reloaded(torch.jit.script(Gate()))(features, True)[1].flatten().tolist()
    )
)
