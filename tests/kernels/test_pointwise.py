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
    "sub-alpha": lambda a, b: torch.sub(a * 1, b * 1, alpha=3),
    "signs": lambda a, b: (-(a * 1)).abs() * (b * 1).sign() + (a * 1).relu().square(),
    "floor_divide": lambda a, b: a // (b * 1).masked_fill(b == 0, 1),
    "remainder": lambda a, b: a % (b * 1).masked_fill(b == 0, 1),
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


DIVISIONS = {
    "floor_divide": torch.floor_divide,
    "remainder": torch.remainder,
    "fmod": torch.fmod,
    "floor": lambda a, b: torch.div(a, b, rounding_mode="floor"),
    "trunc": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
}


def awkward_numbers(dtype):
    rng = np.random.default_rng(0)
    if "int" in dtype:
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.max, 0, 1, -1, 6, -6, 7, -7, *rng.integers(-99, 99, 40)]).astype(
            dtype
        )
    limits = np.finfo(dtype)
    sizes = [
        0,
        0.1,
        0.3,
        1,
        3,
        np.inf,
        np.nan,
        limits.max,
        limits.tiny,
        limits.smallest_subnormal,
        1 / limits.eps,
    ]
    sizes += [
        *np.arange(20) * 0.1,
        *2 ** rng.uniform(-12, 14, 60),
        *(2 ** rng.uniform(-3, 3, 20) / limits.eps),
    ]
    return np.array([*sizes, *(-size for size in sizes)], dtype)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("name", DIVISIONS)
def test_divisions_give_the_definitions_bits(name, dtype):
    a = torch.from_numpy(awkward_numbers(dtype))
    b = a if a.is_floating_point() else a[a != 0]
    for operands in [(a[:, None], b), (a, b[:, None]), (a, 3), (a, -1), (a, 0.1)]:
        with harness.portable_kernels():
            expected = DIVISIONS[name](*operands)
        harness.assert_same_bits(DIVISIONS[name](*operands), expected)


def test_integers_divide_as_in_python():
    values = [-(2**63), -7, -6, -1, 0, 5, 6, 2**63 - 1]
    for divisor in (1, 3, -3, 2**40):
        assert (torch.tensor(values) // divisor).tolist() == [value // divisor for value in values]
        assert (torch.tensor(values) % divisor).tolist() == [value % divisor for value in values]


@pytest.mark.parametrize("method", ["floor_divide_", "remainder_", "fmod_"])
def test_one_zero_among_integer_divisors_leaves_the_target_alone(method):
    target, divisors = torch.arange(70_000), torch.full((70_000,), 3)
    divisors[-1] = 0
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        getattr(target, method)(divisors)
    assert target.equal(torch.arange(70_000))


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
