"""Fused attention against its definition in float64, at the edges of its tiles."""

import numpy as np
import pytest

import penlight
from penlight.nn.functional import scaled_dot_product_attention as attention
from tests.ops import harness
from tests.ops.harness import assert_close, assert_same_bits

# Batch, heads, key heads, queries, keys, key width and value width.
SHAPES = [
    (2, 3, 3, 17, 33, 7, 20),
    (1, 1, 1, 261, 200, 16, 5),
    (1, 4, 2, 65, 290, 80, 72),
    (3, 6, 1, 1, 300, 64, 64),
    (2, 2, 2, 1, 19, 40, 9),
    (2, 1, 1, 130, 1, 1, 1),
]


def draw(*shape, seed=0):
    return penlight.from_numpy(np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32))


def operands(batch, heads, key_heads, queries, keys, width, value_width):
    return (
        draw(batch, heads, queries, width),
        draw(batch, key_heads, keys, width, seed=1),
        draw(batch, key_heads, keys, value_width, seed=2),
    )


def mask_of(kind, batch, heads, queries, keys):
    if kind == "none":
        return None
    if kind == "padding":
        return draw(batch, 1, 1, keys) > -0.5
    if kind == "additive":
        return draw(heads, queries, keys)
    allowed = draw(batch, 1, queries, keys) > 0
    allowed[0, 0, 0] = False
    allowed[-1, 0, -1, : keys * 3 // 4] = False
    return allowed


def result_and_gradients(tensors, mask, layout=harness.dense, **options):
    inputs = [layout(tensor).requires_grad_() for tensor in tensors]
    result = attention(*inputs, None if mask is None else layout(mask), enable_gqa=True, **options)
    upstream = layout(draw(*result.shape, seed=3).to(result.dtype))
    return [result.detach(), *penlight.autograd.grad(result, inputs, upstream)]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("kind", ["none", "padding", "additive", "scattered"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_values_are_right_and_bits_ignore_layout_and_threads(shape, kind, causal):
    tensors, mask = operands(*shape), mask_of(kind, *shape[:2], *shape[3:5])
    with harness.threads(1):
        fused = result_and_gradients(tensors, mask, is_causal=causal)
    exact = result_and_gradients([tensor.double() for tensor in tensors], mask, is_causal=causal)
    assert_close(fused, exact, "float32")
    assert_same_bits(attention(*tensors, mask, is_causal=causal, enable_gqa=True), fused[0])
    for threads, layout in enumerate(harness.LAYOUTS, start=2):
        with harness.threads(threads):
            assert_same_bits(result_and_gradients(tensors, mask, layout, is_causal=causal), fused)


@pytest.mark.parametrize("queries", [1, 20])
def test_a_row_masked_by_the_lowest_float_spreads_evenly(queries):
    tensors = operands(1, 2, 2, queries, 150, 8, 8)
    mask = penlight.full((queries, 150), float(np.finfo(np.float32).min))
    fused = result_and_gradients(tensors, mask)
    with harness.portable_kernels():
        assert_close(fused, result_and_gradients(tensors, mask), "float32")


@pytest.mark.parametrize("queries", [1, 20])
def test_a_nan_reaches_only_the_query_that_has_it(queries):
    query, key, value = operands(1, 2, 2, queries, 40, 8, 8)
    expected = attention(query, key, value)
    query[0, 1, -1, 3] = expected[0, 1, -1] = float("nan")
    assert_same_bits(attention(query, key, value), expected)


def test_heads_split_by_a_view_can_be_joined_by_one():
    query = draw(2, 10, 24).view(2, 10, 3, 8).transpose(1, 2)
    assert attention(query, query, query).transpose(1, 2).is_contiguous()


def test_dropout_drops_whole_weights_and_scales_the_rest():
    query, key, _ = operands(1, 1, 1, 60, 60, 4, 4)
    identity = penlight.eye(60).view(1, 1, 60, 60)
    weights, dropped = attention(query, key, identity), attention(query, key, identity, dropout_p=0.25)
    kept = dropped != 0
    assert 0.7 < kept.float().mean() < 0.8
    assert_close(dropped, weights * kept / 0.75, "float32")


def test_backward_refuses_operands_that_do_not_belong_together():
    query, key, value = operands(1, 2, 2, 5, 6, 8, 8)
    result, statistics = penlight._C.attention_forward(query, key, value, None, 0.0, False, None, False)
    with pytest.raises(RuntimeError, match="one call"):
        penlight._C.attention_backward(
            result, result, statistics[:, :1], query, key, value, None, False, None, False
        )


def results_and_slopes(function, operands):
    leaves = [operand.clone().requires_grad_() for operand in operands]
    result = function(*leaves)
    return result, function(*operands), penlight.autograd.grad(harness.weighted_sum([result]), leaves)


@pytest.mark.parametrize("junk", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("spoilt", [1, 2], ids=["key", "value"])
@pytest.mark.parametrize("queries", [1, 4, 70])
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("additive", [False, True])
def test_a_hidden_key_has_no_effect_whatever_it_holds(additive, dtype, queries, spoilt, junk):
    penlight.manual_seed(0)
    operands = [penlight.randn(2, 2, rows, 8).to(getattr(penlight, dtype)) for rows in (queries, 4, 4)]
    visible = penlight.tensor([True, True, True, False]).expand(queries, 4)
    mask = visible.float().log() if additive else visible
    wanted = results_and_slopes(lambda *x: attention(*x, mask), operands)
    operands[spoilt][..., 3, 0] = junk
    assert_close(results_and_slopes(lambda *x: attention(*x, mask), operands), wanted, dtype)


@pytest.mark.parametrize("spoilt", [1, 2], ids=["key", "value"])
def test_nan_reaches_only_the_queries_that_see_it(spoilt):
    operands = penlight.linspace(-1, 1, 96).view(3, 1, 1, 4, 8)
    wanted = attention(*operands, is_causal=True)
    operands[spoilt, ..., 2, 0] = np.nan
    result = attention(*operands, is_causal=True)
    assert_close(result[..., :2, :], wanted[..., :2, :], "float32")
    assert result[..., 2:, 0].isnan().all() and result[..., 1:].isnan().any() == (spoilt == 1)


@pytest.mark.parametrize("need_weights", [False, True])
def test_a_sequence_of_only_padding_leaves_gradients_finite(need_weights):
    layer, x = (
        penlight.nn.MultiheadAttention(8, 2, batch_first=True),
        penlight.linspace(-1, 1, 64).view(2, 4, 8),
    )
    padding = penlight.tensor([[False, False, False, True], [True] * 4])
    result = layer(x, x, x, key_padding_mask=padding, need_weights=need_weights)[0]
    result[0].sum().backward()
    assert layer.in_proj_weight.grad.isfinite().all() and result.isfinite().all()
    memory = x.masked_fill(padding.unsqueeze(2), np.nan)
    assert_close(layer(x, memory, memory, padding, need_weights)[0], result, "float32")


@pytest.mark.parametrize("queries", [1, 4, 70])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("spoilt", [0, 1], ids=["query", "key"])
def test_an_infinity_whose_scores_are_all_negative_stays_hidden(spoilt, transposed, queries):
    penlight.manual_seed(0)
    operands = [penlight.rand(2, 2, rows, 8) + 0.5 for rows in (queries, 4, 4)]
    operands = [each.mT.contiguous().mT if transposed else each for each in operands]
    visible = penlight.tensor([True, True, True, False]).repeat(queries, 1)
    visible[-1] &= spoilt == 1
    wanted = results_and_slopes(lambda *x: attention(*x, visible), operands)
    operands[spoilt][..., -1, 0] = -np.inf
    assert_close(results_and_slopes(lambda *x: attention(*x, visible), operands), wanted, "float32")


@pytest.mark.parametrize("dtype", [penlight.bfloat16, penlight.float16])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("kind", ["none", "padding", "additive", "scattered"])
@pytest.mark.parametrize("shape", [*SHAPES, (1, 2, 2, 33, 33, 32, 32), (2, 4, 1, 3, 150, 64, 64)], ids=str)
def test_half_types_without_gradients(shape, kind, causal, dtype):
    tensors, mask = [each.to(dtype) for each in operands(*shape)], mask_of(kind, *shape[:2], *shape[3:5])
    mask = mask.to(dtype) if kind == "additive" else mask
    options = {"is_causal": causal, "enable_gqa": True}
    found = attention(*tensors, mask, **options)
    exact = attention(
        *(each.double() for each in tensors), mask.double() if kind == "additive" else mask, **options
    )
    penlight.testing.assert_close(found.double(), exact, rtol=2**-7, atol=2**-6)
    assert_same_bits([attention(*(each.mT.contiguous().mT for each in tensors), mask, **options)], [found])
