"""Trains a small convolutional network on several processes, each on its own share of every batch.

    penlight run --nproc 2 examples/train_distributed.py
    mpiexec -n 2 penlight run examples/train_distributed.py
    torchrun --nproc-per-node 2 examples/train_distributed.py

The task is to tell which way the stripes of a noisy image run.
"""

import argparse
import math

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

DIRECTIONS = 8
SIDE = 16


def stripes(count: int) -> tuple[Tensor, Tensor]:
    labels = torch.randint(DIRECTIONS, (count,))
    angles = (labels * math.pi / DIRECTIONS).view(-1, 1, 1, 1)
    steps = torch.arange(SIDE)
    waves = steps * angles.cos() + steps[:, None] * angles.sin() + 2 * math.pi * torch.rand(count, 1, 1, 1)
    return waves.sin() + 0.5 * torch.randn(count, 1, SIDE, SIDE), labels


def network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 5), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, DIRECTIONS)),
    )


@torch.no_grad()
def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    """Each rank scores its share of the images."""
    share = slice(dist.get_rank(), None, dist.get_world_size())
    right = (model.eval()(images[share]).argmax(1) == labels[share]).sum()
    dist.all_reduce(right)
    return right.item() / len(labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32, help="on each rank")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)  # every rank makes the same data
    training, held_out = TensorDataset(*stripes(2048)), stripes(512)
    sampler = DistributedSampler(training)
    loader = DataLoader(training, args.batch_size, sampler=sampler)
    model = DistributedDataParallel(network())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        model.train()
        for images, labels in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(images), labels).backward()
            optimizer.step()
        score = accuracy(model, *held_out)
        if dist.get_rank() == 0:
            print(f"epoch {epoch + 1} on {dist.get_world_size()} ranks: held-out accuracy {score:.1%}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
