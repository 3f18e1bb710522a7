"""Lookup tables."""

from __future__ import annotations

from penlight import _C, _dtypes
from penlight._backends.portable import Array, ArrayModule, Spec
from penlight._ops.padding import constant_pad_nd
from penlight._ops.positions import (
    OutOfRangeError,
    check_range,
    require_index_type,
    require_storable,
    zeros_of,
)
from penlight._ops.ranges import arange
from penlight._ops.registry import composite, derivative, primitive
from penlight._ops.rules import widened
from penlight._ops.searching import searchsorted
from penlight._ops.selections import index_add, index_select
from penlight._tensor import Tensor
from penlight._types import Ints
from penlight.autograd.grad_mode import no_grad


def _embedding_rule(weight: Tensor, indices: Tensor, padding_idx: int, scale_grad_by_freq: bool) -> Spec:
    require_index_type("embedding", indices)
    if weight.ndim != 2:
        raise RuntimeError(f"embedding: the weight must be a matrix, but its shape is {tuple(weight.shape)}")
    return Spec((*indices.shape, weight.shape[1]), weight.dtype)


@primitive(_embedding_rule)
def _embedding(
    xp: ArrayModule, weight: Array, indices: Array, padding_idx: int, scale_grad_by_freq: bool
) -> Array:
    check_range("embedding", indices, len(weight), OutOfRangeError)
    return weight[indices]


def _occurrences(indices: Tensor, size: int) -> Tensor:
    ones = _C.full(indices.shape, 1, _dtypes.int64, indices.is_meta)
    return index_add.in_place(zeros_of((size,), ones), 0, indices, ones)


@derivative(_embedding, "weight")
def _(
    grad: Tensor, weight_shape: Ints, indices: Tensor, padding_idx: int, scale_grad_by_freq: bool
) -> Tensor:
    rows, flat = grad.reshape(indices.numel(), weight_shape[1]), indices.reshape(-1)
    if scale_grad_by_freq:
        rows = rows / index_select(_occurrences(flat, weight_shape[0]), 0, flat).unsqueeze(1)
    total = index_add.in_place(zeros_of(weight_shape, grad), 0, flat, rows)
    if padding_idx >= 0:
        total[padding_idx].zero_()
    return total


@composite("torch")
def embedding_renorm_(input: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    """Scales down those rows at `indices` whose norm is above `max_norm`. Gradients do not see the scale."""
    if input.is_meta:
        return input
    with no_grad():
        used = indices.reshape(-1)
        rows = _embedding(input, used, -1, False)
        norms = rows.norm(norm_type, 1, True)
        input.index_copy_(0, used, (rows * (max_norm / (norms + 1e-7))).where(norms > max_norm, rows))
    return input


def _padding_row(weight: Tensor, padding_idx: int | None) -> int:
    """The row counted from the front, or -1 for none."""
    if padding_idx is None:
        return -1
    if not -len(weight) <= padding_idx < len(weight):
        raise AssertionError(f"padding_idx {padding_idx} is out of range for {len(weight)} embeddings")
    return padding_idx % len(weight)


@composite("functional")
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` at the indices `input`.

    The row `padding_idx` gets no gradient. With `max_norm`, longer rows are first shortened in `weight`.
    """
    if sparse and weight.requires_grad and _C.is_grad_enabled():
        raise NotImplementedError("embedding: there are no sparse gradients; leave sparse=False")
    padding_row = _padding_row(weight, padding_idx)
    if max_norm is not None:
        embedding_renorm_(weight, input, max_norm, norm_type)
    return _embedding(weight, input, padding_row, scale_grad_by_freq)


@composite("torch:embedding")
def _embedding_by_weight(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """`nn.functional.embedding` with the weight first. A negative `padding_idx` means none."""
    return embedding(
        indices, weight, None if padding_idx < 0 else padding_idx, None, 2.0, scale_grad_by_freq, sparse
    )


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
        bags = bags.masked_fill(indices == _padding_row(weight, padding_idx), count)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    if mode == "max":
        result = _bag_maxima(rows, bags, count + 1)
    else:
        result = index_add(zeros_of((count + 1, rows.shape[1]), rows), 0, bags, rows)
    if mode == "mean":
        result = result / _occurrences(bags, count + 1).clamp(min=1).unsqueeze(1)
    return result[:count].to(weight.dtype, copy=True)


@composite("functional")
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension that is 1 at each class and 0 elsewhere. By default the largest sets its size."""
    if tensor.dtype is not _dtypes.int64:
        raise RuntimeError(
            f"one_hot: class indices must be int64, not {tensor.dtype}; convert them with long()"
        )
    if num_classes == -1 and tensor.numel():
        num_classes = tensor.max().item() + 1
    if num_classes < 1:
        raise RuntimeError(
            "one_hot needs one class or more; pass num_classes, and indices from 0 up to below it"
        )
    result = zeros_of((*tensor.shape, num_classes), tensor)
    return result.scatter_(-1, tensor.unsqueeze(-1), 1)
