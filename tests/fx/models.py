"""What the tests of fx trace."""

import dataclasses
import math
from math import floor
from typing import NamedTuple

import penlight as torch
from penlight import fx, nn
from penlight.nn import functional as F

fx.wrap("len")


@fx.wrap
def halve_if_large(x):
    return x / 2 if x.sum() > 10 else x


class Pair(NamedTuple):
    left: object
    right: object


@dataclasses.dataclass
class Result:
    value: object


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.gain = nn.Parameter(torch.randn(4))
        self.register_buffer("shift", torch.randn(4))
        self.register_buffer("scratch", torch.randn(4), persistent=False)

    def forward(self, x: torch.Tensor, scale: float = 2.0) -> torch.Tensor:
        x = F.max_pool2d(self.stem(x), 2)
        batch, _, height, width = x.shape
        x = F.gelu(x.reshape(batch, 4, height * width).mean(-1)) * self.gain + self.shift - self.scratch
        x = halve_if_large(x)[..., :3].clamp(max=math.inf).to(torch.device("cpu"), torch.float64)
        return torch.linalg.norm(x, dim=1) * scale / math.sqrt(len(x)) + floor(width / 2) + torch.ones(1)


def targets(module, op=None):
    return [node.target for node in module.graph.nodes if op in (None, node.op)]
