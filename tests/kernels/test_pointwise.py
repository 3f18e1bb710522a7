"""The elementwise loops on operands of many tiles and chunks, in every dtype and in mixtures of them."""

from itertools import product

import numpy as np
import pytest

import penlight as torch
import penlight.nn.functional as F
from tests.ops import harness

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
OPS = {
    "add": lambda a, b: torch.add(a, b),
    "mul-number": lambda a, b: a * 3 * b,
    "div": torch.div,
    "lt": torch.lt,
    "eq-number": lambda a, b: (a == 3) ^ (b >= 2.5),
    "maximum": torch.maximum,
    "where": lambda a, b: torch.where(a > b, a, b),
    "logical_and": torch.logical_and,
}


def operand(shape, dtype, seed):
    values = np.random.default_rng(seed).integers(-200, 200, shape) / 2
    return torch.tensor(values if "float" in dtype else values.astype("int64")).to(getattr(torch, dtype))


@pytest.mark.parametrize("name", OPS)
def test_mixed_dtypes_give_the_definitions_bits(name):
    for first, second in product(DTYPES, DTYPES):
        a, b = operand((3, 67), first, 0), operand((67,), second, 1)
        with harness.portable_kernels():
            expected = OPS[name](a, b)
        harness.assert_same_bits(OPS[name](a, b), expected)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((70_001,), ()),
        ((301, 257), (301, 1)),
        ((23_001, 3), (3,)),
        ((5, 7, 45, 47), (7, 1, 1)),
        ((263, 1), (269,)),
    ],
)
def test_large_operands_in_every_layout(first, second, dtype):
    a, b = operand(first, dtype, 0), operand(second, dtype, 1)
    expected = a.numpy() - 2 * b.numpy()
    with harness.threads(3):
        for layout in (harness.dense, *harness.LAYOUTS):
            np.testing.assert_array_equal(torch.sub(layout(a), layout(b), alpha=2), expected, strict=True)
            out = layout(torch.zeros(expected.shape, dtype=torch.float64))
            np.testing.assert_array_equal(torch.sub(a, layout(b), alpha=2, out=out), expected)


@pytest.mark.parametrize(
    "function", [torch.exp, torch.tanh, torch.sin, torch.erf, F.gelu, F.mish, F.softplus]
)
def test_an_element_does_not_depend_on_its_neighbours_or_its_place(function):
    values = torch.cat([torch.randn(30) * 5, torch.tensor([1e6, -1e30, np.inf, np.nan, 1e-40])])
    singly = torch.stack([function(value) for value in values])
    harness.assert_same_bits(function(values.repeat(2000)), singly.repeat(2000))


def test_a_dropout_mask_follows_from_the_seed_alone():
    x = torch.rand(301, 257) + 1
    masks = []
    for count, input in [(1, x), (3, x), (3, harness.permuted(x)), (1, x.double()), (1, x.bfloat16())]:
        torch.manual_seed(5)
        with harness.threads(count):
            masks.append(F.dropout(input, 0.3) == 0)
    harness.assert_same_bits(masks[1:], masks[:-1])
