"""The same kinds of work as in workloads.py, in other shapes, layouts, dtypes and optimizers."""

import models
import steps
import torch
from steps import floats, integers
from torch import nn


def signal_cnn(channels: int, width: int, kernel: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for fan_in in (channels, width, width):
        layers += [nn.Conv1d(fan_in, width, kernel, padding="same"), nn.BatchNorm1d(width), nn.ReLU()]
        layers.append(nn.MaxPool1d(2))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(width, 5))


def lenet() -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(3, 20, 5), nn.ReLU(), nn.AvgPool2d(2), nn.Conv2d(20, 50, 5), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(50 * 25, 333), nn.Tanh(), nn.Linear(333, 10),
    )  # fmt: skip


def converted(model: nn.Module, x: torch.Tensor, **options: object) -> steps.Step:
    steps.seeded(model).eval().to(**options)
    x = x.to(**options)
    return torch.no_grad()(lambda: model(x).float())


def half_layer(dtype: torch.dtype, rows: int, inner: int, columns: int) -> steps.Step:
    """Small whole numbers, so that rounding cannot tell the two libraries apart."""
    x, weight = (integers(3, size, inner).sub(1).to(dtype) for size in (rows, columns))
    return lambda: nn.functional.linear(x, weight).float()


def trained(model: nn.Module, classes: int, optimizer: str, *shape: int) -> steps.Step:
    return steps.training(model, floats(*shape), integers(classes, shape[0]), optimizer)


def tagging(model: nn.Module, vocabulary: int, optimizer: str, *shape: int) -> steps.Step:
    return steps.training(model, integers(vocabulary, *shape), integers(vocabulary, *shape), optimizer)


def per_sample_gradients(model: nn.Module, classes: int, *shape: int) -> steps.Step:
    weights = {name: each.detach() for name, each in steps.seeded(model).named_parameters()}
    x, labels = floats(*shape), integers(classes, shape[0])

    def loss(weights: dict[str, torch.Tensor], sample: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(
            torch.func.functional_call(model, weights, sample[None]), label[None]
        )

    mapped = torch.func.vmap(torch.func.grad(loss), (None, 0, 0))
    return lambda: next(iter(mapped(weights, x, labels).values()))


def jacobians(model: nn.Module, *shape: int) -> steps.Step:
    mapped, x = torch.func.vmap(torch.func.jacfwd(steps.seeded(model).requires_grad_(False))), floats(*shape)
    return lambda: mapped(x)


def resnet18() -> nn.Module:
    return models.resnet((64, 128, 256, 512), 2, 1000, True)


WORKLOADS = {
    "matmul-odd": lambda: steps.product(777, 1111, 333),
    "matmul-tall": lambda: steps.product(20000, 50, 70),
    "bfloat16-decode": lambda: half_layer(torch.bfloat16, 1, 1536, 4096),
    "bfloat16-batch": lambda: half_layer(torch.bfloat16, 48, 768, 768),
    "float16-decode": lambda: half_layer(torch.float16, 1, 1536, 4096),
    "mlp-wide-rmsprop": lambda: trained(models.mlp(784, 500, 300, 10), 10, "RMSprop", 100, 784),
    "conv1d-train": lambda: trained(signal_cnn(9, 48, 7), 5, "Adam", 24, 9, 500),
    "conv5x5-train": lambda: trained(lenet(), 10, "SGD", 50, 3, 32, 32),
    "resnet-odd-train": lambda: trained(models.resnet((24, 40, 72), 2, 7, False), 7, "SGD", 9, 3, 45, 37),
    "mobile-train": lambda: trained(models.mobile_net((16, 24, 24, 40, 40), 5), 100, "SGD", 8, 3, 96, 96),
    "resnet18-batch": lambda: steps.inference(resnet18(), floats(6, 3, 160, 160)),
    "resnet18-channels-last": lambda: converted(
        resnet18(), floats(1, 3, 224, 224), memory_format=torch.channels_last
    ),
    "rnn-train": lambda: tagging(models.Tagger(nn.RNN(100, 150, 2), 300), 300, "RMSprop", 50, 30),
    "lstm-wide-train": lambda: tagging(models.Tagger(nn.LSTM(128, 512), 100), 100, "Adam", 40, 48),
    "gpt-long-train": lambda: tagging(models.Transformer(500, 96, 3, 2, True), 500, "AdamW", 2, 700),
    "encoder-short": lambda: steps.inference(
        models.Transformer(100, 768, 12, 3, False), integers(100, 1, 19)
    ),
    "per-sample-conv": lambda: per_sample_gradients(lenet(), 10, 32, 3, 32, 32),
    "forward-jacobians": lambda: jacobians(models.mlp(12, 48, 48, 20), 100, 12),
}  # fmt: skip
