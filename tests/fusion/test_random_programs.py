"""Random programs of layers, views, writes and reads give the same bits with fusion and without."""

import copy
import pickle
import random

import numpy as np
import pytest

import penlight as torch
import penlight.nn.functional as F
from tests.fusion.both_ways import assert_same_both_ways

UNARY = [
    torch.relu,
    torch.tanh,
    torch.sigmoid,
    torch.neg,
    F.gelu,
    F.silu,
    F.hardswish,
    F.relu6,
    F.leaky_relu,
    lambda x: x * 0.5,
    lambda x: 1 - x,
    lambda x: x**2,
    lambda x: x.clamp(-0.3, 0.7),
    lambda x: x > 0,
    lambda x: x.float(),
    lambda x: x.bfloat16(),
    lambda x: x.half(),
    lambda x: x.clone(),
    lambda x: x.contiguous(),
]
WRITES = [
    torch.relu_,
    torch.tanh_,
    lambda x: x.mul_(0.75),
    lambda x: F.relu6(x, inplace=True),
    lambda x: x.data.add_(1),
    lambda x: x.zero_(),
    lambda x: x.uniform_(),
    lambda x: x[0].fill_(2),
    lambda x: x.masked_fill_(x < 0, 1),
    lambda x: x.index_fill_(-1, torch.tensor([0]), 3),
    lambda x: x.cumsum_(-1),
    lambda x: x.share_memory_(),
    lambda x: x.detach().numpy().fill(0.5),
    lambda x: np.from_dlpack(x.detach()).fill(0.25),
    lambda x: x.untyped_storage().fill_(0),
    lambda x: x.untyped_storage().resize_(x.untyped_storage().nbytes() + 64),
]
BINARY = [
    torch.add,
    torch.sub,
    torch.mul,
    torch.maximum,
    lambda x, y: x.add(y, alpha=2),
    lambda x, y: x.add_(y),
    lambda x, y: x.mul_(y),
    lambda x, y: x.copy_(y),
    lambda x, y: torch.add(x, y, out=y),
    lambda x, y: torch.where(x > 0, x, y),
    lambda x, y: x.addcmul(y, y),
    lambda x, y: torch.cat([x, y], 1)[:, ::2],
]
VIEWS = [
    lambda x: x.transpose(-1, -2),
    lambda x: x[:],
    lambda x: x.detach(),
    lambda x: x[:, :1],
    lambda x: x[:1],
    lambda x: x[:, :, :1, :1],
    lambda x: x.view(x.shape),
    lambda x: x.flatten(2).unflatten(2, x.shape[2:]),
    lambda x: x.contiguous(memory_format=torch.channels_last),
    lambda x: x.mean((2, 3), keepdim=True),
]
READS = [
    lambda x: x.sum(),
    lambda x: x[0, 0, 0, 0].item(),
    copy.deepcopy,
    lambda x: pickle.loads(pickle.dumps(x)),
    lambda x: x.data_ptr() > 0,
    lambda x: F.adaptive_avg_pool2d(x, 1),
    lambda x: F.max_pool2d(x, 3, 2, 1),
]


class Program:
    def __init__(self, seed):
        self.choices = choices = random.Random(seed)
        side = choices.choice([7, 12, 20])
        self.shape = choices.choice([1, 2]), choices.choice([8, 24, 40, 96]), side, side
        self.dtype = choices.choice([torch.float32, torch.float32, torch.bfloat16])
        self.tensors = [self.fresh(*self.shape) for _ in range(2)]
        self.parameters, self.seen = [], []

    def fresh(self, *shape):
        return torch.randn(shape).to(self.dtype)

    def parameter(self, *shape):
        self.parameters.append(self.fresh(*shape) * 0.2)
        return self.parameters[-1]

    def pick(self):
        """Mostly the newest, so that chains form, and often for the last time."""
        at = -1 if self.choices.random() < 0.7 else self.choices.randrange(len(self.tensors))
        is_last_use = len(self.tensors) > 2 and self.choices.random() < 0.6
        return self.tensors.pop(at) if is_last_use else self.tensors[at]

    def convolve(self):
        x, channels = self.pick(), self.shape[1]
        size, groups = self.choices.choice([1, 3, 3, 5]), self.choices.choice([1, 1, 2, channels])
        bias = self.parameter(channels) if self.choices.random() < 0.5 else None
        return F.conv2d(
            x, self.parameter(channels, channels // groups, size, size), bias, 1, size // 2, 1, groups
        )

    def normalise(self):
        mean, spread, weight, bias = (self.parameter(self.shape[1]) for _ in range(4))
        return F.batch_norm(self.pick(), mean, spread.abs() + 0.5, weight, bias)

    def project(self):
        return F.linear(self.pick(), self.parameter(*self.shape[2:]), self.parameter(self.shape[3]))

    def change_parameter(self):
        if self.parameters:
            self.choices.choice(WRITES)(
                self.parameters[-self.choices.randint(1, min(3, len(self.parameters)))]
            )

    def step(self):
        choose = self.choices.choice
        actions = [
            *[self.convolve] * 4,
            *[self.normalise] * 3,
            *[lambda: choose(UNARY)(self.pick())] * 5,
            *[lambda: choose(BINARY)(self.pick(), self.pick())] * 5,
            *[lambda: choose(WRITES[:4])(self.pick())] * 2,
            lambda: choose(WRITES)(self.pick()),
            lambda: choose(VIEWS)(self.pick()),
            lambda: self.seen.append(choose(READS)(self.pick())),
            self.project,
            self.change_parameter,
        ]
        try:
            result = choose(actions)()
        except (RuntimeError, TypeError, ValueError, IndexError, BufferError) as error:
            self.seen.append(str(error))
            return
        if torch.is_tensor(result) and result.ndim == 4 and result.is_floating_point():
            self.tensors.append(result)

    def run(self):
        for _ in range(40):
            self.step()
        return self.seen + self.tensors + self.parameters


@pytest.mark.parametrize("first", range(0, 300, 25))
def test_inference(first):
    for seed in range(first, first + 25):
        assert_same_both_ways(lambda: Program(seed).run())  # noqa: B023


@pytest.mark.parametrize("seed", range(20))
def test_gradients(seed):
    def program():
        choices = random.Random(seed)
        leaves = [torch.randn(shape, requires_grad=True) for shape in ((96, 128), (128, 128), (128,))]
        values = [leaves[0], F.linear(*leaves)]
        for _ in range(25):
            x = values.pop() if len(values) > 2 and choices.random() < 0.5 else values[-1]
            kind = choices.random()
            if kind < 0.5:
                values.append(choices.choice(UNARY[:13])(x))
            elif kind < 0.85:
                values.append(choices.choice(BINARY[:5])(x, choices.choice(values)).mul_(0.5))
            else:
                values.append(F.linear(x, leaves[1] * 0.1, leaves[2]).relu_())
        sum(value.sum() for value in values).backward()
        return values + [leaf.grad for leaf in leaves]

    assert_same_both_ways(program)
