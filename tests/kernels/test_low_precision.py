"""The kernels that use VNNI, BF16 and AMX instructions, with them and without."""

import random

import pytest

import penlight as torch
import penlight.nn.functional as F
from penlight import _C
from penlight._ops.nn.low_bit import _low_bit_linear, packed
from tests.ops import harness

LEVELS = ["plain", "dots", "tiles"][: 3 if _C.extensions()[2] else 2]


@pytest.fixture(params=range(len(LEVELS)), ids=LEVELS, autouse=True)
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


def small_integers(*shape):
    """Their sums are exact in any order. NaN lies all around them, and shows a kernel that reads too far."""
    frame = torch.full([size + 2 for size in shape], float("nan"), dtype=torch.bfloat16)
    return frame[(slice(1, -1),) * len(shape)].copy_(torch.randint(-3, 4, shape))


@pytest.mark.parametrize(
    "rows, columns, depth",
    [
        (17, 33, 31),
        (32, 64, 64),
        (8, 700, 650),
        (300, 290, 70),
        (1060, 20, 2080),
        (150, 420, 2051),
        (9, 9, 9000),
    ],
)
def test_bfloat16_products_of_integers_are_exact(rows, columns, depth):
    torch.manual_seed(0)
    left, bias = small_integers(rows, depth), small_integers(columns)
    for weight in small_integers(columns, depth), small_integers(depth, columns).t():
        exact = F.linear(left.double(), weight.double(), bias.double()).bfloat16()
        for count in 1, 3:
            with harness.threads(count):
                assert torch.equal(F.linear(left, weight, bias), exact)


@pytest.mark.parametrize(
    "images, filters, options",
    [
        ((2, 3, 21, 18), (20, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((2, 64, 8, 8), (80, 64, 1, 1), {}),
        ((1, 64, 9, 31), (16, 64, 1, 1), {"stride": (1, 2)}),
        ((1, 32, 3, 33), (16, 32, 1, 2), {}),
        ((3, 18, 9, 7), (120, 6, 3, 2), {"groups": 3, "dilation": 2, "padding": (2, 0)}),
        ((1, 256, 5, 7), (136, 256, 3, 3), {"padding": 1}),
        ((1, 40, 17, 17), (300, 40, 1, 1), {}),
    ],
    ids=str,
)
def test_bfloat16_convolutions_of_integers_are_exact(images, filters, options):
    torch.manual_seed(0)
    x, weight, bias = small_integers(*images), small_integers(*filters), small_integers(filters[0])
    exact = F.conv2d(x.double(), weight.double(), bias.double(), **options).bfloat16()
    for count in 1, 3, 2:  # a weight that is used again is kept packed
        with harness.threads(count):
            assert torch.equal(F.conv2d(x, weight, bias, **options), exact)
        x = x.contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("queries, keys, width", [(32, 1, 2), (70, 131, 34), (64, 160, 64)])
def test_bfloat16_attention_reads_only_its_operands(queries, keys, width, causal):
    torch.manual_seed(0)
    operands = [small_integers(1, 2, length, width) for length in (queries, keys, keys)]
    exact = F.scaled_dot_product_attention(*(each.double() for each in operands), is_causal=causal)
    found = F.scaled_dot_product_attention(*operands, is_causal=causal)
    torch.testing.assert_close(found.double(), exact, rtol=2**-7, atol=2**-6)


@pytest.mark.parametrize("rows, columns", [(2, 3), (9, 64), (33, 31), (70, 100)])
def test_copies_of_16_bits(rows, columns):
    values = torch.arange(-3000, rows * columns - 3000, dtype=torch.int16).view(rows, columns)
    for view in values.t(), values[:, ::2], values[:, 1::2]:
        assert view.contiguous().tolist() == view.tolist()


@pytest.mark.parametrize("low", [0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
def test_every_kind_of_float_is_rounded_to_bfloat16_alike_in_any_layout(low):
    floats = (torch.arange(-(1 << 15), 1 << 15, dtype=torch.int32) << 16 | low).view(torch.float32)
    bits = floats.view(torch.int32).long()
    nearest = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).short()
    found = floats.bfloat16()
    assert torch.equal(found.isnan(), floats.isnan())
    assert torch.equal(found.view(torch.int16)[~found.isnan()], nearest[~found.isnan()])
    spaced = torch.stack([floats] * 3, -1)[:, 0].bfloat16()
    assert torch.equal(spaced.view(torch.int16), found.view(torch.int16))
