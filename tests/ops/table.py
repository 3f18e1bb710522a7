"""The table of samples. One entry for an op drives all its tests in test_ops.py.

    entry("add", lambda a, b, alpha=1: a + alpha * b,
          call(data(3, 4), data(4), alpha=2), call(data(5), 3),
          dtypes=ALL, errors=[(RuntimeError, call(data(3), data(4)))])

The name is the op's path under penlight, such as `nn.functional.relu` or `Tensor.view`. The oracle is
independent code in NumPy or SciPy: it gets the same arguments with arrays for tensors, in 64 bits.
"""

from dataclasses import dataclass, field
from functools import reduce

import numpy as np

import penlight

REAL = ("float64", "float32", "bfloat16")
NUMBERS = (*REAL, "int64")
INEXACT = (*REAL, "complex128")
ALL = (*NUMBERS, "complex128")

ENTRIES = {}


@dataclass(frozen=True)
class Data:
    shape: tuple
    low: float
    high: float
    differentiable: bool

    def draw(self, rng, dtype):
        """Distinct, evenly spread values, so that no two tie and none sits on a kink at zero."""
        count = int(np.prod(self.shape))

        def part():
            steps = (rng.permutation(count) + rng.uniform(0.2, 0.4, count)) / max(count, 1)
            return (self.low + (self.high - self.low) * steps).reshape(self.shape)

        if dtype == "bool":
            return np.asarray(rng.random(self.shape) < 0.5)
        if "int" in dtype:
            return np.asarray(np.ceil(part() * 2), dtype)
        return np.asarray(part() + 1j * part() if "complex" in dtype else part())


def data(*shape, low=-2.0, high=2.0, grad=True):
    """A tensor of the dtype under test. For integer types, the range is doubled."""
    return Data(shape, low, high, grad)


def indices(*shape, high, low=0):
    """A fixed int64 tensor. Any NumPy array among the arguments becomes a tensor of its own dtype."""
    return np.asarray(np.random.default_rng(1).integers(low, high, shape))


def mask(*shape):
    return np.asarray(np.random.default_rng(2).random(shape) < 0.5)


@dataclass(frozen=True)
class Call:
    args: tuple
    kwargs: dict


def call(*args, **kwargs):
    return Call(args, kwargs)


@dataclass
class Entry:
    name: str
    oracle: object  # for a random op: a function (result, *args, **kwargs) that asserts on the result
    calls: tuple
    dtypes: tuple = REAL
    errors: list = field(default_factory=list)  # of (exception type, call)
    tolerance: float = 1.0  # a factor on the usual bounds
    random: bool = False
    view: bool | None = False  # whether the result aliases an argument; None if that depends
    writes: bool = False  # it changes an argument
    meta: bool = True  # False if the result's shape depends on values
    layouts: bool = True  # False if strides are part of the op's meaning

    @property
    def op(self):
        found = reduce(getattr, self.name.split("."), penlight)
        return found.fget if isinstance(found, property) else found


def entry(name, oracle, *calls, **options):
    assert name not in ENTRIES, f"{name} has two entries"
    assert calls, f"{name} has no samples"
    ENTRIES[name] = Entry(name, oracle, calls, **options)
