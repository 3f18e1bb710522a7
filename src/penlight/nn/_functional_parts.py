"""The steps of attention and batch norm that libraries import from `functional` to write their own."""

from __future__ import annotations

import math
from collections.abc import Sequence

from penlight import Tensor, dtype
from penlight._ops.nn.multi_head import Projections, _additive
from penlight.nn.functional import linear


def _none_or_dtype(input: Tensor | None) -> dtype | None:
    return None if input is None else input.dtype


def _canonical_mask(
    mask: Tensor | None,
    mask_name: str,
    other_type: dtype | None,
    other_name: str,
    target_type: dtype,
    check_other: bool = True,
) -> Tensor | None:
    """The mask as numbers to add to the scores. The other mask's type plays no part in the result."""
    return mask if mask is None or mask.is_floating_point() else _additive(mask_name, mask, target_type)


def _in_projection_packed(
    q: Tensor, k: Tensor, v: Tensor, w: Tensor, b: Tensor | None = None
) -> list[Tensor]:
    return [part.contiguous() for part in Projections(w, (), b, len(w) // 3, 1)((q, k, v))]


def _in_projection(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    w_q: Tensor,
    w_k: Tensor,
    w_v: Tensor,
    b_q: Tensor | None = None,
    b_k: Tensor | None = None,
    b_v: Tensor | None = None,
) -> tuple[Tensor, ...]:
    return linear(q, w_q, b_q), linear(k, w_k, b_k), linear(v, w_v, b_v)


def _mha_shape_check(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_padding_mask: Tensor | None,
    attn_mask: Tensor | None,
    num_heads: int,
) -> bool:
    """Whether the inputs are batched. Raises unless their ranks agree."""
    rank = query.dim()
    if rank not in (2, 3) or {key.dim(), value.dim()} != {rank}:
        raise AssertionError("attention: query, key and value need 2 or 3 dimensions alike")
    if key_padding_mask is not None and key_padding_mask.dim() != rank - 1:
        raise AssertionError(f"attention: key_padding_mask needs {rank - 1} dimensions")
    if attn_mask is not None:
        lacks_heads = (rank, attn_mask.dim()) == (2, 3) and len(attn_mask) != num_heads
        if lacks_heads or attn_mask.dim() not in (2, 3):
            raise AssertionError(f"attention: attn_mask cannot have shape {tuple(attn_mask.shape)}")
    return rank == 3


def _check_key_padding_mask(key_padding_mask: Tensor, src_len: int, bsz: int) -> None:
    if (shape := tuple(key_padding_mask.shape))[:2] != (bsz, src_len):
        raise AssertionError(f"attention: key_padding_mask needs shape {(bsz, src_len)}, but has {shape}")


def _verify_batch_size(size: Sequence[int]) -> None:
    if size[0] * math.prod(size[2:]) == 1:
        raise ValueError(
            f"batch_norm: training needs several values in a channel, but got shape {tuple(size)}"
        )
