"""Attention whose scores and mask are functions of the indices. Those run under `vmap`."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

from penlight import Tensor
from penlight._core.dtypes import HALVES
from penlight._names.discovery import explain_gaps
from penlight.nn import functional as F
from penlight.nn.attention._block_mask import (
    BLOCK,
    BlockMask,
    Mod,
    and_masks,
    at_every_index,
    create_block_mask,
    create_mask,
    noop_mask,
    or_masks,
)

__all__ = [
    "AuxOutput",
    "AuxRequest",
    "BlockMask",
    "and_masks",
    "create_block_mask",
    "create_mask",
    "flex_attention",
    "noop_mask",
    "or_masks",
]

_DEFAULT_SPARSE_BLOCK_SIZE = BLOCK
_score_mod_signature = _mask_mod_signature = Mod


class AuxRequest(NamedTuple):
    """What to return for each query: its scores' `logsumexp`, and their largest."""

    lse: bool = False
    max_scores: bool = False


class AuxOutput(NamedTuple):
    lse: Tensor | None = None
    max_scores: Tensor | None = None


def _check(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> None:
    shapes = [tuple(tensor.shape) for tensor in (query, key, value)]
    if any(len(shape) != 4 for shape in shapes):
        raise NotImplementedError(
            f"flex_attention takes the shapes (batch, heads, length, size), not {shapes}"
        )
    if not query.dtype == key.dtype == value.dtype:
        raise ValueError(f"flex_attention needs one dtype, not {query.dtype}, {key.dtype} and {value.dtype}")
    if query.shape[3] != key.shape[3] or key.shape[:3] != value.shape[:3] or len(key) not in (1, len(query)):
        raise ValueError(f"flex_attention: a query, a key and a value cannot have the shapes {shapes}")
    heads, shared = query.shape[1], key.shape[1]
    if heads != shared and not (enable_gqa and shared and heads % shared == 0):
        raise ValueError(
            f"{heads} heads of queries need as many of keys, or with enable_gqa a divisor, not {shared}"
        )


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Mod | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Any = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Any:
    """Attention with `score_mod(score, batch, head, query, key)` applied before the softmax.

    A query that sees no key gives zeros. `kernel_options` only tune PyTorch's GPU kernels.
    """
    _check(query, key, value, enable_gqa)
    if return_lse and return_aux is not None:
        raise ValueError("flex_attention takes return_lse or return_aux, not both")
    shape, dtype = (*query.shape[:3], key.shape[2]), query.dtype
    visible = None if block_mask is None else block_mask._visible(shape)
    key, value = (tensor.expand(len(query), -1, -1, -1) for tensor in (key, value))
    if score_mod is None and not return_lse and return_aux is None:
        return F.scaled_dot_product_attention(query, key, value, visible, scale=scale, enable_gqa=enable_gqa)

    key, value = (tensor.repeat_interleave(shape[1] // tensor.shape[1], 1) for tensor in (key, value))
    query, key, value = (tensor.float() if dtype in HALVES else tensor for tensor in (query, key, value))
    scores = query @ key.mT * (query.shape[3] ** -0.5 if scale is None else scale)
    if score_mod is not None:
        scores = at_every_index(score_mod, shape, query.device, scores).to(value.dtype)
    if visible is not None:
        scores = scores.where(visible, -inf)
    peaks = scores.detach().amax(3)
    is_blind = peaks == -inf
    scores = scores.masked_fill(is_blind[..., None], 0)
    result = (scores.softmax(3) @ value).masked_fill(is_blind[..., None], 0).to(dtype)
    wanted = return_aux or AuxRequest(return_lse)
    lse = scores.logsumexp(3).masked_fill(is_blind, -inf) if wanted.lse else None
    if return_aux is not None:
        return result, AuxOutput(lse, peaks if wanted.max_scores else None)
    return (result, lse) if return_lse else result


explain_gaps(__name__)
