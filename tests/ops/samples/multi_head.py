import numpy as np

from tests.ops.table import call, data, entry


def attention(
    query,
    key,
    value,
    width,
    heads,
    weight,
    bias,
    bias_k,
    bias_v,
    add_zero_attn,
    _,
    out_weight,
    out_bias,
    attn_mask=0.0,
    need_weights=True,
):
    inputs = zip((query, key, value), np.split(weight, 3), np.split(bias, 3))
    q, k, v = (x @ w.T + b for x, w, b in inputs)
    for last_k, last_v in [(bias_k, bias_v)] * (bias_k is not None) + [(0, 0)] * add_zero_attn:
        k, v = (np.concatenate([x, last + np.zeros_like(x[:1])]) for x, last in ((k, last_k), (v, last_v)))
    q, k, v = (x.reshape(*x.shape[:2], heads, -1) for x in (q, k, v))
    scores = np.einsum("qbhf,kbhf->bhqk", q, k) / np.sqrt(width / heads)
    scores[..., : len(key)] += attn_mask
    weights = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
    output = np.einsum("bhqk,kbhf->qbhf", weights, v).reshape(query.shape) @ out_weight.T + out_bias
    return output, weights.mean(1) if need_weights else None


def small(*shape):
    return data(*shape, low=-0.7, high=0.7)


def sample(extra=None, zeros=False, **options):
    inputs = small(3, 2, 4), small(5, 2, 4), small(5, 2, 4)
    return call(
        *inputs, 4, 2, small(12, 4), small(12), extra, extra, zeros, 0.0, small(4, 4), small(4), **options
    )


entry(
    "nn.functional.multi_head_attention_forward",
    attention,
    sample(),
    sample(need_weights=False),
    sample(small(1, 1, 4), zeros=True, attn_mask=data(3, 5)),
    dtypes=("float64", "float32"),
    errors=[(RuntimeError, sample(attn_mask=data(5, 3))), (RuntimeError, sample(is_causal=True))],
)
