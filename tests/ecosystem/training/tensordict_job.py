"""Indexes, stacks and reshapes nested batches, and trains modules that read and write their keys."""

import json

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn

torch.manual_seed(0)
steps = [
    TensorDict({"x": torch.randn(8, 4), "next": {"y": torch.randn(8, 1)}}, batch_size=[8]) for _ in range(4)
]
data = torch.stack(steps).reshape(-1)
model = TensorDictSequential(
    TensorDictModule(nn.Sequential(nn.Linear(4, 16), nn.Tanh()), ["x"], ["hidden"]),
    TensorDictModule(nn.Linear(16, 1), ["hidden"], ["guess"]),
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
results = []
for _ in range(4):
    batch = model(data[torch.randperm(32)[:16]])
    loss = (batch["guess"] - batch["next", "y"]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    results.append(loss.item())
with (TensorDict.from_module(model).detach() * 0.5).to_module(model):
    results.append(model(data.clone())["guess"].abs().sum().item())
print(json.dumps(results))
