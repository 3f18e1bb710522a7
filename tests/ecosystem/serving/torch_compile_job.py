"""torch.compile: a compiled module runs on two batch sizes, and its original is reached by `_orig_mod`."""

import json

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(5, 8), nn.GELU(), nn.Linear(8, 3), nn.Softmax(1)).eval()
model = torch.compile(net, backend="eager", dynamic=True, fullgraph=True)
with torch.inference_mode():
    out = model(torch.randn(2, 5)).flatten().tolist() + model(torch.randn(3, 5))[2].tolist()
print(json.dumps([*out, float(getattr(model, "_orig_mod", model) is net)]))
