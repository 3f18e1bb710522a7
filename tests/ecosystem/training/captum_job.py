"""Explains a small convolutional network's prediction with eight attribution methods."""

import json

import torch
from captum import attr
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(2, 4, 3),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Conv2d(4, 4, 2),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(16, 3),
).eval()
x = torch.randn(2, 2, 8, 8, requires_grad=True)
maps = [
    attr.Saliency(model).attribute(x, target=1),
    attr.IntegratedGradients(model).attribute(x, target=1, n_steps=16),
    attr.DeepLift(model).attribute(x, target=1),
    attr.GuidedBackprop(model).attribute(x, target=1),
    attr.LayerGradCam(model, model[3]).attribute(x, target=1),
    attr.LayerConductance(model, model[3]).attribute(x, target=1, n_steps=8),
    attr.Occlusion(model).attribute(x, target=1, sliding_window_shapes=(2, 4, 4), strides=2),
    attr.NoiseTunnel(attr.InputXGradient(model)).attribute(x, target=1, nt_samples=4, stdevs=0.1),
]
print(json.dumps([values.abs().sum().item() for values in maps]))
