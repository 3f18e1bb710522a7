"""Random programs of views, in-place writes and backward passes, and two ways to run them.

A program is a list of steps in plain data, so that another process can run it on PyTorch:

    python programs.py COUNT  # prints the outcome of each program as JSON
"""

import json
import sys

import numpy as np

LEAF_SHAPES = [(3, 4), (4, 3), (2, 3, 2), (4,), (4, 4)]
ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply}


def leaf_values(at):
    return np.random.default_rng(at).uniform(-1, 1, LEAF_SHAPES[at])


def weights(shape):
    return np.cos(np.arange(int(np.prod(shape)), dtype=float)).reshape(shape)


def _index(parts):
    return tuple(slice(*part) if isinstance(part, list) else part for part in parts)


class Model:
    """NumPy gives the aliasing, and forward mode the derivatives: a slope against every leaf element."""

    def __init__(self):
        sizes = [int(np.prod(shape)) for shape in LEAF_SHAPES]
        rows = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
        self.values = [leaf_values(at) for at in range(len(sizes))]
        self.slopes = [row.reshape(*shape, -1) for row, shape in zip(rows, LEAF_SHAPES)]
        self.gradients = []

    def _new(self, value, slope):
        self.values.append(value)
        self.slopes.append(slope)

    def _arithmetic(self, name, a, b):
        x, y, dx, dy = self.values[a], self.values[b], self.slopes[a], self.slopes[b]
        slope = dx * y[..., None] + x[..., None] * dy if name == "mul" else ARITHMETIC[name](dx, dy)
        return np.array(ARITHMETIC[name](x, y), order="C"), np.array(slope, order="C")

    def step(self, name, a, argument=None):
        x, dx = self.values[a], self.slopes[a]
        if name == "index":
            self._new(x[(*_index(argument), ...)], dx[_index(argument)])
        elif name == "permute":
            self._new(x.transpose(argument), dx.transpose(*argument, -1))
        elif name == "diagonal":
            self._new(np.einsum("ii->i", x), np.einsum("iij->ij", dx))
        elif name == "expand":
            self._new(np.broadcast_to(x, (2, *x.shape)), np.broadcast_to(dx, (2, *dx.shape)))
        elif name == "unbind":
            for at in range(len(x)):
                self._new(x[at, ...], dx[at])
        elif name == "clone":
            self._new(x.copy(), dx.copy())
        elif name in ARITHMETIC:
            self._new(*self._arithmetic(name, a, argument))
        elif name == "copy_":
            x[...], dx[...] = self.values[argument].copy(), self.slopes[argument].copy()
        elif name == "fill_":
            x[...], dx[...] = argument, 0
        elif name == "sin_":
            x[...], dx[...] = np.sin(x), dx * np.cos(x)[..., None]
        elif name == "backward":
            self.gradients.append((dx * weights(x.shape)[..., None]).reshape(-1, dx.shape[-1]).sum(0))
        else:
            x[...], dx[...] = self._arithmetic(name[:-1], a, argument)

    def outcome(self):
        return [value.tolist() for value in self.values], [gradient.tolist() for gradient in self.gradients]


def _random_step(rng, model):
    values, leaves = model.values, len(LEAF_SHAPES)
    a = int(rng.integers(leaves, len(values)))
    x = values[a]
    fitting = [
        at for at, y in enumerate(values) if y.ndim <= x.ndim and y.shape == x.shape[x.ndim - y.ndim :]
    ]
    choices = [
        ("clone", a),
        ("backward", a),
        (str(rng.choice(list(ARITHMETIC))), a, int(rng.choice(fitting))),
    ]
    if x.flags.writeable:
        choices += [(name, a, int(rng.choice(fitting))) for name in ("copy_", "add_", "sub_", "mul_")]
        choices += [("fill_", a, 0.5), ("sin_", a)]
    if x.ndim:
        starts = [int(rng.integers(size)) for size in x.shape]
        parts = [
            start if rng.random() < 0.3 else [start // 2, None, int(rng.integers(1, 3))] for start in starts
        ]
        choices += [("index", a, parts)] * 3 + [
            ("permute", a, rng.permutation(x.ndim).tolist()),
            ("unbind", a),
        ]
    if x.ndim == 2 and x.shape[0] == x.shape[1]:
        choices.append(("diagonal", a))
    if x.ndim < 3:
        choices.append(("expand", a))
    return choices[rng.integers(len(choices))]


def _overlaps(model, name, a, b=None):
    return name in ("copy_", "add_", "sub_", "mul_") and np.shares_memory(model.values[a], model.values[b])


def generate(seed, length=14, overlaps=True):
    """A program, and what the model makes of it. PyTorch gets some writes wrong if `overlaps` are allowed."""
    rng, model = np.random.default_rng(seed), Model()
    program = [("clone", int(at)) for at in rng.choice(len(LEAF_SHAPES), 2)]
    for step in program:
        model.step(*step)
    while len(program) < length:
        step = _random_step(rng, model)
        if overlaps or not _overlaps(model, *step):
            program.append(step)
            model.step(*step)
    for step in [("backward", at) for at in range(len(LEAF_SHAPES), len(model.values))]:
        program.append(step)
        model.step(*step)
    return program, model.outcome()


def run(torch, program):
    """Every value, and the gradients of each backward step: None where a saved tensor was overwritten."""
    leaves = [torch.tensor(leaf_values(at), requires_grad=True) for at in range(len(LEAF_SHAPES))]
    tensors, gradients = list(leaves), []
    for name, a, *rest in program:
        x = tensors[a]
        if name == "backward":
            try:
                found = torch.autograd.grad(
                    x, leaves, torch.tensor(weights(x.shape)), True, materialize_grads=True
                )
                gradients.append(torch.cat([gradient.flatten() for gradient in found]).tolist())
            except RuntimeError as error:
                if "modified by an inplace operation" not in str(error):
                    raise
                gradients.append(None)
        elif name == "index":
            tensors.append(x[_index(*rest)])
        elif name == "expand":
            tensors.append(x.expand(2, *x.shape))
        elif name == "unbind":
            tensors += x.unbind()
        else:
            result = getattr(x, name)(
                *(rest if name in ("permute", "fill_") else (tensors[at] for at in rest))
            )
            if not name.endswith("_"):
                tensors.append(result)
    return [tensor.tolist() for tensor in tensors], gradients


def compare(actual, expected):
    """Asserts that two outcomes agree, and counts the gradients that both have."""
    for got, wanted in zip(actual[0], expected[0], strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-10)
    pairs = [pair for pair in zip(actual[1], expected[1], strict=True) if None not in pair]
    for got, wanted in pairs:
        np.testing.assert_allclose(got, wanted, atol=1e-10)
    return len(pairs)


def _outcome_or_none(torch, program):
    try:
        return run(torch, program)
    except RuntimeError:  # PyTorch refuses writes to the outputs of unbind
        return None


if __name__ == "__main__":
    import torch

    print(
        json.dumps(
            [_outcome_or_none(torch, generate(seed, overlaps=False)[0]) for seed in range(int(sys.argv[1]))]
        )
    )
