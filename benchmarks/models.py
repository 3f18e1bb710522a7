"""The networks that the workloads run, written as any PyTorch user would write them."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

KeyValues = list[tuple[Tensor, Tensor]]


def mlp(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for fan_in, fan_out in itertools.pairwise(widths):
        layers += [nn.Linear(fan_in, fan_out), nn.Tanh()]
    return nn.Sequential(*layers[:-1])


def digit_cnn(width: int, side: int) -> nn.Sequential:
    pooled = (side - 4) // 2
    return nn.Sequential(
        nn.Conv2d(1, width, 3), nn.ReLU(), nn.Conv2d(width, 2 * width, 3), nn.ReLU(),
        nn.MaxPool2d(2), nn.Flatten(), nn.Linear(2 * width * pooled**2, 128), nn.ReLU(),
        nn.Linear(128, 10),
    )  # fmt: skip


def conv_norm(fan_in: int, fan_out: int, size: int, stride: int, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(fan_in, fan_out, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(fan_out))


class Residual(nn.Module):
    def __init__(self, fan_in: int, fan_out: int, stride: int) -> None:
        super().__init__()
        self.first = conv_norm(fan_in, fan_out, 3, stride)
        self.second = conv_norm(fan_out, fan_out, 3, 1)
        self.skip = nn.Identity() if stride == 1 else conv_norm(fan_in, fan_out, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(F.relu(self.first(x), inplace=True))
        y += self.skip(x)
        return F.relu(y, inplace=True)


def resnet(widths: tuple[int, ...], depth: int, classes: int, large_stem: bool) -> nn.Sequential:
    layers: list[nn.Module] = [conv_norm(3, widths[0], 3, 1), nn.ReLU(inplace=True)]
    if large_stem:
        layers = [conv_norm(3, widths[0], 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    fan_in = widths[0]
    for width in widths:
        for _ in range(depth):
            layers.append(Residual(fan_in, width, 1 if width == fan_in else 2))
            fan_in = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(fan_in, classes))


def mobile_net(widths: tuple[int, ...], kernel: int) -> nn.Sequential:
    layers: list[nn.Module] = [conv_norm(3, widths[0], 3, 2), nn.ReLU6()]
    for fan_in, fan_out in itertools.pairwise(widths):
        wide = 4 * fan_in
        depthwise = conv_norm(wide, wide, kernel, 1 if fan_in == fan_out else 2, groups=wide)
        layers += [conv_norm(fan_in, wide, 1, 1), nn.ReLU6(), depthwise, nn.ReLU6()]
        layers.append(conv_norm(wide, fan_out, 1, 1))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 100))


class Tagger(nn.Module):
    def __init__(self, rnn: nn.RNNBase, vocabulary: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, rnn.input_size)
        self.rnn = rnn
        self.head = nn.Linear(rnn.hidden_size * (1 + rnn.bidirectional), vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.rnn(self.embed(tokens))[0])


class Block(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, past: tuple[Tensor, Tensor] | None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        batch, length, width = x.shape
        parts = self.qkv(self.norm1(x)).split(width, dim=2)
        q, k, v = (part.view(batch, length, self.heads, -1).transpose(1, 2) for part in parts)
        if past is not None:
            k, v = torch.cat([past[0], k], dim=2), torch.cat([past[1], v], dim=2)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal and past is None)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, width))
        return x + self.down(F.gelu(self.up(self.norm2(x)))), (k, v)


class Transformer(nn.Module):
    def __init__(self, vocabulary: int, width: int, heads: int, depth: int, causal: bool) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(Block(width, heads, causal) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary, bias=False)

    def encode(self, tokens: Tensor, past: KeyValues | None = None) -> tuple[Tensor, KeyValues]:
        x, present = self.embed(tokens), []
        for index, block in enumerate(self.blocks):
            x, key_values = block(x, past[index] if past else None)
            present.append(key_values)
        return self.norm(x), present

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.encode(tokens)[0])


def autoencoder(width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(3, width, 4, 2, 1), nn.LeakyReLU(0.2),
        nn.Conv2d(width, 2 * width, 4, 2, 1), nn.LeakyReLU(0.2),
        nn.ConvTranspose2d(2 * width, width, 4, 2, 1), nn.ReLU(),
        nn.ConvTranspose2d(width, 3, 4, 2, 1), nn.Tanh(),
    )  # fmt: skip
