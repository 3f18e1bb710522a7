"""The dtypes of results, over all pairs of dtypes, for tensors, 0-d tensors and Python numbers."""

from itertools import product

import pytest

INTEGERS = ("bool", "uint8", "int8", "int16", "int32", "int64")
DTYPES = (*INTEGERS, "float16", "bfloat16", "float32", "float64", "complex64", "complex128")
VECTORS = [f"torch.tensor([1, 3]).to(torch.{dtype})" for dtype in DTYPES]
SCALARS = [f"torch.tensor(2).to(torch.{dtype})" for dtype in DTYPES]
NUMBERS = ["True", "2", "2.5", "1j"]


def has_a_dtype(first, second):
    """PyTorch gives complex32 for a float16 vector and a complex number; penlight gives complex64."""
    pair = f"{first} {second}"
    return not (".float16" in pair and ("complex" in pair or "1j" in pair))


def pairs(firsts, seconds):
    return [pair for pair in product(firsts, seconds) if has_a_dtype(*pair)]


def test_promote_types_and_can_cast(pytorch):
    names = [f"torch.{dtype}" for dtype in DTYPES]
    pytorch.check(
        f"torch.promote_types({a}, {b}), torch.can_cast({a}, {b})" for a, b in product(names, names)
    )


def test_result_type_and_multiplication(pytorch):
    operands = VECTORS + SCALARS + NUMBERS
    pytorch.check(
        f"a, b = {a}, {b}; torch.result_type(a, b), torch.mul(a, b)" for a, b in pairs(operands, operands)
    )


@pytest.mark.parametrize("expression", ["a - b", "a / b", "a // b", "b ** a", "a < b", "a | b", "a.add_(b)"])
def test_operators(pytorch, expression):
    others = VECTORS + SCALARS[::3] + NUMBERS
    pytorch.check(f"a, b = {a}, {b}; {expression}" for a, b in pairs(VECTORS, others))


@pytest.mark.parametrize("default", ["float64", "bfloat16"])
def test_numbers_and_quotients_follow_the_default_dtype(pytorch, default):
    pytorch.check(
        f"torch.set_default_dtype(torch.{default}); x = {x}; "
        "x * 2.5, x / 2, x.exp(), torch.where(x == 1, x, 0.5)"
        for x in VECTORS + SCALARS
    )
