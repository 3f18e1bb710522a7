"""Learns embeddings with mined triplets and with ArcFace."""

import json

import torch
from pytorch_metric_learning import losses, miners
from torch import nn

torch.manual_seed(0)
labels = torch.arange(48) % 4
x = torch.randn(48, 10) + torch.randn(4, 10)[labels]
model = nn.Sequential(nn.Linear(10, 16), nn.Tanh(), nn.Linear(16, 6))
miner, triplet, arcface = (
    miners.MultiSimilarityMiner(),
    losses.TripletMarginLoss(0.2),
    losses.ArcFaceLoss(4, 6),
)
optimizer = torch.optim.SGD([*model.parameters(), *arcface.parameters()], lr=0.005)
results = []
for _ in range(3):
    embeddings = model(x)
    parts = [
        triplet(embeddings, labels, miner(embeddings, labels)),
        losses.SupConLoss()(embeddings, labels),
        arcface(embeddings, labels),
    ]
    optimizer.zero_grad()
    sum(parts).backward()
    optimizer.step()
    results += [part.item() for part in parts]
print(json.dumps(results))
