"""torchinfo: counts the parameters, multiply-adds and bytes of two small models."""

import json

import torch
from torch import nn
from torchinfo import summary

torch.manual_seed(0)
out = []
for model, size in (
    (
        nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 4)),
        (2, 3, 8, 8),
    ),
    (nn.LSTM(6, 10, 2), (5, 2, 6)),
):
    table = summary(model, size, verbose=0)
    out += [
        table.total_params,
        table.total_mult_adds,
        table.total_output_bytes,
        table.total_input,
        len(str(table)),
    ]
del out[3::5]  # the size of the input counts Python's own bytes
print(json.dumps([float(v) for v in out]))
