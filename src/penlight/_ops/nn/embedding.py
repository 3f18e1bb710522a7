"""Lookup tables."""

from __future__ import annotations

from penlight import _C
from penlight._core import dtypes
from penlight._core.grad_mode import no_grad
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._names import upcalls
from penlight._ops.indexing.checks import OutOfRangeError, check_range, require_index_type
from penlight._ops.indexing.selections import index_add, index_select
from penlight._ops.shape.copies import _full


def _embedding_rule(weight: Tensor, indices: Tensor, padding_idx: int, scale_grad_by_freq: bool) -> Spec:
    require_index_type("embedding", indices)
    if weight.ndim != 2:
        raise RuntimeError(f"embedding: the weight must be a matrix, but its shape is {tuple(weight.shape)}")
    return Spec((*indices.shape, weight.shape[1]), weight.dtype)


@primitive(_embedding_rule, tangent="weight")
def _embedding(
    xp: ArrayModule, weight: Array, indices: Array, padding_idx: int, scale_grad_by_freq: bool
) -> Array:
    check_range("embedding", indices, len(weight), OutOfRangeError)
    return weight[indices]


def occurrences(indices: Tensor, size: int) -> Tensor:
    ones = _full(indices.shape, 1, dtypes.int64, indices.device)
    return index_add.in_place(ones.new_zeros((size,)), 0, indices, ones)


@derivative(_embedding, "weight")
def _(
    grad: Tensor, weight_shape: Ints, indices: Tensor, padding_idx: int, scale_grad_by_freq: bool
) -> Tensor:
    rows, flat = grad.reshape(indices.numel(), weight_shape[1]), indices.reshape(-1)
    if scale_grad_by_freq:
        rows = rows / index_select(occurrences(flat, weight_shape[0]), 0, flat).unsqueeze(1)
    total = index_add.in_place(grad.new_zeros(weight_shape), 0, flat, rows)
    if padding_idx >= 0:
        total[padding_idx].zero_()
    return total


@composite(tags="writes")
def _shorten_rows_(input: Tensor, used: Tensor, max_norm: float, norm_type: float) -> Tensor:
    if input.ndim == 2 and len(used) > len(input):
        # Indices repeat, so it is less work to go over the table.
        _embedding(input[:, :1], used, -1, False)  # checks the indices
        norms = input.norm(norm_type, 1, True)
        too_long = (norms > max_norm) & (occurrences(used, len(input)) > 0).unsqueeze(1)
        return input.copy_((input * (max_norm / (norms + 1e-7))).where(too_long, input))
    rows = _embedding(input, used, -1, False)
    norms = rows.norm(norm_type, 1, True)
    return input.index_copy_(0, used, (rows * (max_norm / (norms + 1e-7))).where(norms > max_norm, rows))


@composite("torch", tags="writes")
def embedding_renorm_(input: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    """Scales down those rows at `indices` whose norm is above `max_norm`. Gradients do not see the scale."""
    if not input.is_meta:
        with no_grad():
            _shorten_rows_(input, indices.reshape(-1), max_norm, norm_type)
    return input


def padding_row_of(weight: Tensor, padding_idx: int | None) -> int:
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
    padding_row = padding_row_of(weight, padding_idx)
    if max_norm is not None:
        embedding_renorm_(weight, input, max_norm, norm_type)
    if sparse and weight.requires_grad and _C.is_grad_enabled():
        return upcalls.SparseEmbedding.apply(weight, input, padding_row, scale_grad_by_freq)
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


@composite("functional")
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension that is 1 at each class and 0 elsewhere. By default the largest sets its size."""
    if tensor.dtype is not dtypes.int64:
        raise RuntimeError(
            f"one_hot: class indices must be int64, not {tensor.dtype}; convert them with long()"
        )
    if num_classes == -1 and tensor.numel():
        num_classes = tensor.max().item() + 1
    if num_classes < 1:
        raise RuntimeError(
            "one_hot needs one class or more; pass num_classes, and indices from 0 up to below it"
        )
    result = tensor.new_zeros((*tensor.shape, num_classes))
    return result.scatter_(-1, tensor.unsqueeze(-1), 1)
