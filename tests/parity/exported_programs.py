"""Writes `.pt2` files with what they should give, or reads and runs them. It runs under either framework.

python exported_programs.py write|read FOLDER
"""

import math
import sys
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_leaves


class Calling(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            self.register_buffer(name, member) if type(member) is torch.Tensor else setattr(
                self, name, member
            )

    def forward(self, x):
        return self.function(self, x)


def attend(self, x):
    parts = self.project(x).view(x.size(0), x.size(1), 3, 2, 4).permute(2, 0, 3, 1, 4)
    mixed = F.scaled_dot_product_attention(parts[0], parts[1], parts[2], is_causal=True)
    return self.norm(x + mixed.transpose(1, 2).flatten(2))


def overwrite(self, x):
    y = x.clone()
    left = y[..., :2]
    y.mul_(2)
    left.add_(1)
    y[:, 0, [1, 3]] = 5
    y[y > 3] = -1
    return y + left.sum()


def branch(self, x):
    scale = x.sum().item()
    first, second = torch.cond(
        x.mean() > 0, lambda x: (x.sin() * self.gain, x * x.size(0)), lambda x: (x.cos(), x - 1), (x,)
    )
    return first + second * scale, torch.cond(x.size(0) > 3, lambda x: x + 1, lambda x: x * 3, (x,))


def count(self, x):
    self.total.add_(x.sum((0, 1)))
    with torch.no_grad():
        frozen = x.masked_fill(x > 1, -math.inf).exp()
    return {"sum": frozen + self.total, "others": (x.size(0), None, x[x > 0], torch.tensor([1.0, 2.0]))}


def size_arithmetic(self, x):
    length = x.size(1)
    padded = F.pad(x, (0, 0, 0, torch.sym_max(length // 3, 1)))
    return padded / length**0.5, torch.arange(length * x.size(0)), torch.ones(torch.sym_int(length * 0.7) + 2)


def spellings(self, x):
    pooled, places = F.max_pool2d(x, 2, return_indices=True)
    flipped = x[0].T @ x[1].H.mT + x.mH.sum(-1, keepdim=True)
    padded = nn.utils.rnn.pad_sequence([x[0], x[1, :2]], padding_side="left")
    turned = torch.complex(x, x).conj().imag.multiply(2).divide(3).subtract(1)
    return flipped, padded, turned, F.max_unpool2d(pooled, places, 2)


def tied():
    model = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8))
    model[2].weight = model[0].weight
    return model


def images():
    layers = [nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2), nn.SiLU()]
    layers += [nn.Upsample(scale_factor=2.0, mode="bilinear"), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return Calling(lambda self, x: self.layers(x[:, None]), layers=nn.Sequential(*layers, nn.Dropout()))


BOTH, BATCH = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, {0: Dim("batch", max=64)}
# Each takes (batch, length, 8).
PROGRAMS = {
    "images": (images, BATCH),
    "tied": (tied, BOTH),
    "lstm": (lambda: nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True), BATCH),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), BOTH),
    "attention": (lambda: Calling(attend, project=nn.Linear(8, 24), norm=nn.LayerNorm(8)), BOTH),
    "overwriting": (lambda: Calling(overwrite), BOTH),
    "branching": (lambda: Calling(branch, gain=torch.randn(8)), BOTH),
    "counting": (lambda: Calling(count, total=torch.zeros(8)), BOTH),
    "spellings": (lambda: Calling(spellings), BATCH),
    "sizes": (lambda: Calling(size_arithmetic), {0: Dim.AUTO, 1: Dim.AUTO}),
}


class Nested(nn.Module):
    def forward(self, pair, count, mode, *, shift):
        return pair["wide"][:count].sum() + pair["narrow"] * len(mode) + shift


def keep(folder, name, program, model, calls, refused=()):
    """`calls` and `refused` have pairs of args and kwargs."""
    torch.export.save(program, folder / f"{name}.pt2", extra_files={"name": name})
    with torch.no_grad():
        cases = [(*call, tree_leaves(model(*call[0], **call[1]))) for call in calls]
    torch.save([*cases, *((*call, None) for call in refused)], folder / f"{name}.cases")


def write(folder):
    for name, (build, axes) in PROGRAMS.items():
        for is_decomposed in (False, True):
            torch.manual_seed(0)
            model = build().eval()
            program = torch.export.export(model, (torch.randn(2, 6, 8),), dynamic_shapes=(axes,))
            length = 9 if 1 in axes else 6
            calls = [((x,), {}) for x in (torch.randn(5, length, 8) + 1, torch.randn(3, length, 8) - 1)]
            refused = [((torch.randn(65, 6, 8),), {})] if axes is BATCH else []
            program = program.run_decompositions() if is_decomposed else program
            keep(folder, name + "_decomposed" * is_decomposed, program, model, calls, refused)

    def call(size, count=2, wide=None, shift=None):
        pair = {"narrow": torch.randn(size), "wide": torch.randn(wide or 2 * size + 1)}
        return (pair, count, "ab"), {"shift": torch.randn(shift or size)}

    size = Dim("size")
    axes = {"pair": {"narrow": [size], "wide": [2 * size + 1]}, "count": None, "mode": None, "shift": [size]}
    program = torch.export.export(Nested(), *call(3), dynamic_shapes=axes)
    keep(folder, "nested", program, Nested(), [call(6)], [call(6, 3), call(6, wide=12), call(6, shift=1)])
    model = Calling(lambda self, x: x * 2 if x.size(0) % 2 else x)
    program = torch.export.export(model, (torch.randn(3),), dynamic_shapes=([Dim.DYNAMIC],))
    keep(folder, "odd", program, model, [((torch.randn(7),), {})], [((torch.randn(4),), {})])


def read(folder):
    """Prints a line for each file that does not do what it should."""
    for path in sorted(folder.glob("*.pt2")):
        try:
            extras = {"name": ""}
            module = torch.export.load(path, extra_files=extras).module()
            assert extras == {"name": path.stem}
            for args, kwargs, expected in torch.load(path.with_suffix(".cases")):
                try:
                    found = tree_leaves(module(*args, **kwargs))
                except (AssertionError, RuntimeError):
                    if expected is None:
                        continue
                    raise
                torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3, equal_nan=True)
        except Exception as error:
            print(path.stem, repr(error.__context__ if "deserializing" in str(error) else error)[:400])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"write": write, "read": read}[sys.argv[1]](Path(sys.argv[2]))
