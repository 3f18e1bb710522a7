"""Builders of one repeatable step of work. Data and weights come from NumPy, so all libraries agree."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from models import Transformer
from torch import Tensor, nn

Step = Callable[[], Tensor]
rng = np.random.default_rng(0)


def floats(*shape: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))


def integers(high: int, *shape: int) -> Tensor:
    return torch.from_numpy(rng.integers(high, size=shape))


def seeded(model: nn.Module) -> nn.Module:
    with torch.no_grad():
        for name, weight in model.named_parameters():
            noise = floats(*weight.shape)
            if weight.dim() > 1:
                weight.copy_(noise / weight[0].numel() ** 0.5)
            else:
                weight.copy_(0.1 * noise + float(name.endswith("weight")))
    return model.to("cpu")  # as programs do


def training(model: nn.Module, x: Tensor, labels: Tensor, optimizer_name: str) -> Step:
    options = {"momentum": 0.9} if optimizer_name == "SGD" else {}
    optimizer = getattr(torch.optim, optimizer_name)(seeded(model).parameters(), lr=1e-4, **options)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x).flatten(0, -2), labels.flatten())
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def inference(model: nn.Module, x: Tensor) -> Step:
    seeded(model).eval()
    return torch.no_grad()(lambda: model(x))


def streaming(rnn: nn.RNNBase, length: int) -> Step:
    frames = floats(length, 1, 1, rnn.input_size)
    seeded(rnn).eval()

    @torch.no_grad()
    def step() -> Tensor:
        state = None
        for frame in frames:
            y, state = rnn(frame, state)
        return y

    return step


def decoding(model: Transformer, prompt_length: int, new_tokens: int) -> Step:
    tokens = integers(model.embed.num_embeddings, 1, prompt_length + new_tokens)
    seeded(model).eval()

    @torch.no_grad()
    def step() -> Tensor:
        _, past = model.encode(tokens[:, :prompt_length])
        for at in range(prompt_length, prompt_length + new_tokens):
            hidden, past = model.encode(tokens[:, at : at + 1], past)
            logits = model.head(hidden)
        return logits

    return step


def gradient_penalty(model: nn.Module, x: Tensor) -> Step:
    """A loss on the input's gradient: double backward through every layer."""
    seeded(model)
    x.requires_grad_()

    def step() -> Tensor:
        model.zero_grad()
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        (slope.flatten(1).norm(dim=1) - 1).square().mean().backward()
        return next(model.parameters()).grad

    return step


def small_ops(size: int) -> Step:
    start, rate = floats(4, size), floats(size)

    def step() -> Tensor:
        x = start
        for _ in range(100):
            x = (x * rate + 0.5).tanh() - x[0].unsqueeze(0).expand(4, -1).mean(1, keepdim=True)
        return x

    return step


def strided_ops(*shape: int) -> Step:
    a, b = floats(*shape), floats(*shape)

    def step() -> Tensor:
        moved = a.permute(0, 2, 3, 1).contiguous()
        mixed = moved + b.permute(0, 2, 3, 1)
        return mixed[:, ::2].sum((0, 1)) + a.transpose(2, 3).softmax(-1).amax()

    return step


def product(rows: int, inner: int, columns: int) -> Step:
    a, b = floats(rows, inner), floats(inner, columns)
    return lambda: a @ b
