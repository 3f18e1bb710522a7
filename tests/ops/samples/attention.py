import numpy as np

from tests.ops.table import call, data, entry, indices, mask


def attention(query, key, value, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        key, value = (np.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.swapaxes(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        scores = np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores)
    totals = weights.sum(-1, keepdims=True)
    return weights / np.where(totals == 0, 1, totals) @ value


def operands(batch, queries, keys, width=8, value_width=8, key_batch=None):
    key_batch = batch if key_batch is None else key_batch
    return data(*batch, queries, width), data(*key_batch, keys, width), data(*key_batch, keys, value_width)


entry(
    "nn.functional.scaled_dot_product_attention",
    attention,
    call(*operands((2, 3), 5, 7)),
    call(*operands((2,), 70, 70, 5, 19), is_causal=True),
    call(*operands((), 4, 6), data(4, 6), scale=0.2),
    call(*operands((2, 2), 4, 18), data(2, 1, 1, 18, grad=False)),
    call(*operands((2, 2), 9, 2), mask(9, 2)),
    call(*operands((1, 2), 5, 3), mask(1, 3), is_causal=True),
    call(*operands((2, 4), 3, 6, key_batch=(2, 2)), enable_gqa=True),
    call(*operands((2, 4), 1, 21, 32, key_batch=(2, 2)), mask(2, 4, 1, 21), enable_gqa=True),
    call(*operands((2, 3), 4, 5, key_batch=(1,))),
    call(*operands((1,), 4, 5, key_batch=(2, 3))),
    call(*operands((2, 1, 2), 3, 4)),
    call(*operands((2,), 3, 0)),
    errors=[
        (RuntimeError, call(data(8), data(5, 8), data(5, 8))),
        (RuntimeError, call(data(4, 7), data(5, 8), data(5, 8))),
        (RuntimeError, call(data(4, 8), data(5, 8), data(6, 8))),
        (RuntimeError, call(data(4, 8), np.ones((5, 8)), data(5, 8))),
        (RuntimeError, call(*operands((4,), 3, 5, key_batch=(2,)))),
        (RuntimeError, call(*operands((4,), 3, 5, key_batch=(3,)), enable_gqa=True)),
        (IndexError, call(*operands((), 3, 5), enable_gqa=True)),
        (RuntimeError, call(*operands((), 3, 5), mask(2, 3, 5))),
        (RuntimeError, call(*operands((), 3, 5), indices(3, 5, high=2))),
        (RuntimeError, call(*operands((), 3, 5), dropout_p=2.0)),
    ],
)
