"""Scalars that a dtype cannot hold, bytes that bool memory should not, and tiny complex numbers."""

import math
import operator

import numpy as np
import pytest

import penlight as torch
from tests.ops import harness
from tests.ops.harness import Arguments, array, tensors
from tests.ops.test_ops import cases, for_entries

RELATIONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@pytest.mark.parametrize("name", ["uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_are_compared_with_a_number_outside_their_range(name):
    limits = torch.iinfo(getattr(torch, name))
    elements = [limits.min, 0, 44, limits.max]
    x = torch.tensor(elements, dtype=getattr(torch, name))
    for number in (limits.min - 1, limits.max + 1, limits.max + 45, -1, 300, 256):
        if not -(2**63) <= number < 2**64:
            continue
        scalars = [number, torch.tensor(number)] if name[-2:] != "64" else [number]
        for scalar, relation in ((scalar, relation) for scalar in scalars for relation in RELATIONS):
            assert relation(x, scalar).tolist() == [relation(each, number) for each in elements]
            assert relation(scalar, x).tolist() == [relation(number, each) for each in elements]


def test_bytes_are_searched_for_a_number_above_255():
    pixels = torch.tensor([0, 44, 200], dtype=torch.uint8)
    assert (pixels < 300).all() and not (pixels == 256).any() and 300 not in pixels
    assert pixels.clone().lt_(300).all() and not torch.isin(pixels, 300).any() and not torch.isin(300, pixels)
    assert torch.searchsorted(pixels, 300) == torch.bucketize(torch.tensor(256), pixels) == 3
    assert torch.logical_and(pixels, torch.tensor(256)).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("dtype", "number"), [(torch.half, 1e5), (torch.half, 1e-10), (torch.float, 1e39), (torch.float, -1e-50)]
)
def test_floats_are_compared_with_a_number_that_would_overflow_or_vanish(dtype, number):
    elements = [-math.inf, 0.0, 1.0, math.inf]
    x = torch.tensor(elements, dtype=dtype)
    for relation in RELATIONS:
        assert relation(x, number).tolist() == [relation(each, number) for each in elements]
    assert not torch.isin(x, number).any()
    assert torch.tensor([0.1], dtype=dtype) == 0.1  # a number within the range is rounded, as in PyTorch


@pytest.mark.parametrize(
    "convert", [torch.from_numpy, torch.tensor, lambda x: torch.from_numpy(x.view(np.uint8)).view(torch.bool)]
)
def test_a_mask_whose_true_bytes_are_255(convert):
    """Pillow's 1-bit images reach NumPy so."""
    mask = convert(np.array([[255, 0, 255]] * 64, np.uint8).view(bool))
    plain = torch.tensor([[True, False, True]] * 64)
    assert (~mask).tolist() == [[False, True, False]] * 64
    assert (mask == plain).all() and not (mask ^ plain).any() and torch.equal(mask, plain)


def with_any_true_bytes(tensor):
    tensor = harness.dense(tensor)
    if tensor.dtype is torch.bool:
        choices = np.random.default_rng(tensor.numel()).choice([1, 2, 128, 255], tensor.shape)
        tensor.view(torch.uint8).mul_(torch.tensor(choices, dtype=torch.uint8))
    return tensor


@for_entries(lambda entry: entry.name != "view")  # which shows the bytes
def test_every_op_takes_any_byte_but_zero_for_true(entry):
    for sample, dtype in cases(entry, ("bool", "float32")):
        arguments = Arguments(sample, dtype, with_any_true_bytes)
        if any(tensor.dtype is torch.bool for tensor in arguments.tensors()):
            results = tensors(arguments.to(entry.op)), tensors(Arguments(sample, dtype).to(entry.op))
            for found, wanted in zip(*results, strict=True):
                np.testing.assert_array_equal(array(found), array(wanted), str(sample))


def test_the_mode_of_a_mask_counts_all_true_bytes_together():
    assert torch.tensor([0, 0, 1, 2, 255, 2], dtype=torch.uint8).view(torch.bool).mode().indices == 5


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_log1p_keeps_a_tiny_real_part(dtype):
    z = torch.tensor([3e-18 + 1e-18j], dtype=dtype)
    for result in (torch.log1p(z), torch.logaddexp(torch.zeros_like(z), z.log())):
        torch.testing.assert_close(torch.view_as_real(result), torch.view_as_real(z), rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("dtype", "number"),
    [(torch.float16, 1e9), (torch.float16, 10**9), (torch.bfloat16, 3.4e38), (torch.float32, 1e39)],
)
def test_a_bound_beyond_the_range_never_gives_infinity(dtype, number):
    x = torch.ones(3, dtype=dtype)
    for call in (
        lambda: x.clamp(min=number),
        lambda: x.clamp(number, 2 * number),
        lambda: x.clamp_(max=-number),
        lambda: x.clamp_min_(number),
        lambda: torch.nn.functional.hardtanh(x, -2 * number, -number),
        lambda: torch.linspace(0, number, 3, dtype=dtype),
    ):
        with pytest.raises(RuntimeError, match="out of range"):
            call()
    assert x.clamp(-number, number).tolist() == [1, 1, 1]
    assert x.clamp(min=math.inf).isinf().all()


def test_where_refuses_a_number_beyond_single_precision():
    mask, x = torch.tensor([True, False]), torch.ones(2)
    for choices in ((x, -1e39), (1e39, x), (0.0, 1e39)):
        with pytest.raises(RuntimeError, match="out of range"):
            torch.where(mask, *choices)
    assert x.double().where(mask, 1e39)[1] == 1e39
    assert x.half().where(mask, -1e9)[1] == x.where(mask, -math.inf)[1] == -math.inf  # as in PyTorch
