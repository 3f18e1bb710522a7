"""Sums, means and maxima over bags of rows from a lookup table."""

from __future__ import annotations

from penlight import _C
from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite
from penlight._dispatch.levels import will_differentiate
from penlight._dispatch.rules import widened
from penlight._ops.creation.ranges import arange
from penlight._ops.indexing.checks import require_index_type, require_storable
from penlight._ops.indexing.searching import searchsorted
from penlight._ops.indexing.selections import index_add
from penlight._ops.linalg.sparse_products import _sparse_extremes
from penlight._ops.nn.embedding import embedding, occurrences, padding_row_of
from penlight._ops.shape.padding import constant_pad_nd

_MODES = ("sum", "mean", "max")


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each index in the flattened input, and the count of bags, which also stands for no bag."""
    if input.ndim == 2 and offsets is None:
        return arange(len(input), device=input.device).unsqueeze(1).expand(input.shape).flatten(), len(input)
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


def _first_maxima(values: Tensor, bags: Tensor, count: int) -> Tensor:
    """For each bag and column, the row of its first maximum, or `len(values)` for an empty bag."""
    rows = arange(len(values), device=values.device)
    return _sparse_extremes(values.new_ones(len(values)), bags, rows, values, count, True)[1]


def _sums(rows: Tensor, bags: Tensor, count: int, scales: Tensor | None) -> Tensor:
    scaled = rows if scales is None else rows * scales.unsqueeze(1)
    return index_add(rows.new_zeros((count, rows.shape[1])), 0, bags, scaled)


@composite()
def _bag_sums(weight: Tensor, indices: Tensor, bags: Tensor, count: int, scales: Tensor | None) -> Tensor:
    """For each of `count` bags, the sum of the scaled rows of `weight` whose indices are in it."""
    return _sums(widened(embedding(indices, weight)), bags, count, scales)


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
    if input.is_floating_point() and weight.dtype is dtypes.int64:
        import warnings

        warnings.warn("embedding_bag takes the indices first and the weight second", stacklevel=2)
        input, weight = weight, input
    if mode not in _MODES:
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
    are_alike = input.ndim == 2 and padding_idx is None
    slots = count if are_alike else count + 1  # the last is for indices in no bag
    if padding_idx is not None:
        bags = bags.masked_fill(indices == padding_row_of(weight, padding_idx), count)
    scales = None if per_sample_weights is None else per_sample_weights.reshape(-1)
    has_special_gradient = (sparse or scale_grad_by_freq) and will_differentiate(weight)
    if mode != "max" and max_norm is None and not has_special_gradient:
        result = _bag_sums(weight, indices, bags, slots, scales)
    elif mode == "max" and max_norm is None and not will_differentiate(weight):
        require_index_type("embedding_bag", indices)
        result = _sparse_extremes(weight.new_ones(len(indices)), bags, indices, weight, slots, True)[0]
    else:
        rows = widened(
            embedding(indices, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
        )
        if mode == "max":  # of equal maxima only the first gets the gradient, and an empty bag gives zeros
            result = constant_pad_nd(rows, (0, 0, 0, 1)).gather(0, _first_maxima(rows.detach(), bags, slots))
        else:
            result = _sums(rows, bags, slots, scales)
    if are_alike:
        return (result / max(input.shape[1], 1) if mode == "mean" else result).to(weight.dtype)
    if mode == "mean":
        result = result / occurrences(bags, slots).clamp(min=1).unsqueeze(1)
    return result[:count].to(weight.dtype, copy=True)


@composite("torch:embedding_bag")
def _embedding_bag_by_weight(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`nn.functional.embedding_bag` with the weight first, and the modes sum, mean and max as 0, 1 and 2.

    Also gives each index's bag, each bag's size, and the row of each maximum (or else the sizes again).
    """
    if mode not in range(len(_MODES)):
        raise RuntimeError(f"embedding_bag: the mode must be 0 (sum), 1 (mean) or 2 (max), not {mode}")
    options = scale_grad_by_freq, _MODES[mode], sparse, per_sample_weights, include_last_offset, padding_idx
    try:
        result = embedding_bag(indices, weight, offsets, None, 2, *options)
    except (AssertionError, ValueError) as error:  # in PyTorch only the functional form raises these types
        raise RuntimeError(*error.args) from None
    bags, count = _bags(indices, offsets, include_last_offset)
    kept = bags.masked_fill(indices == padding_row_of(weight, padding_idx), count)
    sizes = winners = occurrences(kept, count + 1)[:count]
    if _MODES[mode] == "max":
        first = _first_maxima(weight.detach()[indices], kept, count + 1)[:count]
        winners = constant_pad_nd(indices, (0, 1))[first]
    index_type = _C.promote_types(indices.dtype, offsets.dtype)
    bags, sizes, winners = (part.to(index_type, copy=True) for part in (bags, sizes, winners))
    return result, bags, sizes, winners
