"""Sums, means and maxima over bags of rows from a lookup table."""

from __future__ import annotations

from penlight import _C, _dtypes
from penlight._ops.embedding import embedding, occurrences, padding_row_of
from penlight._ops.padding import constant_pad_nd
from penlight._ops.positions import require_index_type, require_storable, zeros_of
from penlight._ops.ranges import arange
from penlight._ops.registry import composite
from penlight._ops.rules import widened
from penlight._ops.searching import searchsorted
from penlight._ops.selections import index_add
from penlight._tensor import Tensor


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each index in the flattened input, and the count of bags, which also stands for no bag."""
    if input.ndim == 2 and offsets is None:
        return arange(len(input), device=input.device).repeat_interleave(input.shape[1]), len(input)
    if input.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ValueError("embedding_bag needs a matrix of indices and no offsets, or a vector of each")
    require_index_type("embedding_bag", offsets)
    count = len(offsets) - include_last_offset
    if count < 0:
        raise RuntimeError("embedding_bag: include_last_offset=True needs at least one offset")
    has_values = len(offsets) and not offsets.is_meta
    if has_values and (offsets[0] != 0 or offsets[-1] > len(input) or (offsets[1:] < offsets[:-1]).any()):
        raise RuntimeError(f"embedding_bag: offsets must start at 0, never fall, and not pass {len(input)}")
    return searchsorted(offsets[1:], arange(len(input), device=input.device), right=True), count


def _bag_maxima(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """Of equal maxima the first is taken, and it alone gets the gradient. An empty bag gives zeros."""
    shape, values = (count, rows.shape[1]), rows.detach()
    maxima = zeros_of(shape, rows).index_reduce(0, bags, values, "amax", include_self=False)
    wins = (values == maxima[bags]) | values.isnan()
    candidates = arange(len(rows), device=rows.device).unsqueeze(1).where(wins, len(rows))
    first = _C.full(shape, len(rows), _dtypes.int64, rows.is_meta).index_reduce(0, bags, candidates, "amin")
    return constant_pad_nd(rows, (0, 0, 0, 1)).gather(0, first)


@composite("functional")
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The `sum`, `mean` or `max` of each bag of embeddings.

    A bag is a row of `input`, or starts at one of `offsets`. Indices equal to `padding_idx` belong to no bag.
    """
    if input.is_floating_point() and weight.dtype is _dtypes.int64:
        import warnings

        warnings.warn("embedding_bag takes the indices first and the weight second", stacklevel=2)
        input, weight = weight, input
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"embedding_bag: the mode must be sum, mean or max, not {mode!r}")
    if weight.ndim != 2:
        raise ValueError(
            f"embedding_bag: the weight must be a matrix, but its shape is {tuple(weight.shape)}"
        )
    if mode == "max" and scale_grad_by_freq:
        raise ValueError("embedding_bag: the max mode does not take scale_grad_by_freq")
    if per_sample_weights is not None:
        if per_sample_weights.shape != input.shape:
            raise ValueError(f"embedding_bag: per_sample_weights must have the shape {tuple(input.shape)}")
        if mode != "sum":
            raise NotImplementedError(
                f"embedding_bag takes per_sample_weights for the sum mode, not for {mode}"
            )
        require_storable("embedding_bag", per_sample_weights, weight)
    bags, count = _bags(input, offsets, include_last_offset)
    indices = input.reshape(-1)
    rows = widened(embedding(indices, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse))
    if padding_idx is not None:
        bags = bags.masked_fill(indices == padding_row_of(weight, padding_idx), count)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    if mode == "max":
        result = _bag_maxima(rows, bags, count + 1)
    else:
        result = index_add(zeros_of((count + 1, rows.shape[1]), rows), 0, bags, rows)
    if mode == "mean":
        result = result / occurrences(bags, count + 1).clamp(min=1).unsqueeze(1)
    return result[:count].to(weight.dtype, copy=True)
