"""The kernels that use VNNI and BF16 instructions, with them and without."""

import random

import pytest

import penlight as torch
import penlight.nn.functional as F
from penlight import _C
from penlight._ops.nn.low_bit import _low_bit_linear, packed


@pytest.fixture(params=[False, True], ids=["plain", "extended"], autouse=True)
def extensions(request):
    before = _C.allow_extensions(request.param)
    yield
    _C.allow_extensions(before)


def by_definition(*args):
    before = _C.set_tuned_kernels(False)
    try:
        return _low_bit_linear(*args)
    finally:
        _C.set_tuned_kernels(before)


@pytest.mark.parametrize("seed", range(60))
def test_low_bit_linear(seed):
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    rows, inputs, outputs = (
        choose([1, 2, 5, 7, 13, 100]),
        choose([1, 30, 32, 100, 1100]),
        choose([1, 16, 50, 200]),
    )
    bits, size = choose([(8, 32), (4, 32), (4, 8), (8, -(-inputs // 4) * 4)])
    groups, panels, limit = -(-inputs // size), -(-outputs // 16), 1 << bits - 1
    integers = torch.randint(-limit, limit, (panels * 16, groups, size))
    x = torch.randn(rows, inputs)
    if seed % 4 == 0:  # where a narrow sum would saturate
        integers, x = integers.fill_(choose([-limit, limit - 1])), x.fill_(choose([-3, 3]))
    if seed % 5 == 0:
        x[0, -1], x[-1, : inputs // 2] = choose([float("nan"), float("inf")]), 0
    x = x.to(choose([torch.float32, torch.float32, torch.bfloat16, torch.float16]))
    scales = (torch.randn(panels, groups, 16) / limit / inputs).to(choose([torch.float32, torch.bfloat16]))
    args = x, packed(integers, bits), scales, choose([None, torch.randn(outputs)]), outputs, bits
    found = _C.low_bit_linear(*args)
    torch.testing.assert_close(found, by_definition(*args), equal_nan=True)
    torch.testing.assert_close(found[-1], _C.low_bit_linear(x[-1], *args[1:]), rtol=0, atol=0, equal_nan=True)


def layouts(matrix):
    shifted = matrix.new_empty(matrix.numel() + 1)[1:].view(matrix.shape).copy_(matrix)
    return [matrix, matrix.t().contiguous().t(), torch.stack([matrix, matrix], -1)[..., 0], shifted]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("seed", range(25))
def test_products_in_every_layout(seed, dtype):
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    rows, columns = choose([5, 16, 27, 64, 130, 300]), choose([3, 40, 129, 400])
    depth = choose([1, 2, 33, 96, 801, 4200])
    left, right = torch.randn(rows, depth).to(dtype), torch.randn(depth, columns).to(dtype) / depth**0.5
    bias = choose([torch.randn(columns), torch.randn(rows, columns)]).to(dtype)
    expected = torch.addmm(bias, left, right, alpha=0.5)
    exact = bias.double() + 0.5 * left.double() @ right.double()
    torch.testing.assert_close(
        expected, exact.to(dtype), atol=1e-4, rtol=2**-7 if dtype is torch.bfloat16 else 1e-4
    )
    for first in layouts(left):
        for second in layouts(right):
            assert torch.equal(torch.addmm(bias, first, second, alpha=0.5), expected)
    assert torch.equal(F.gelu(F.linear(left, right.t().contiguous())), F.gelu(left @ right))
