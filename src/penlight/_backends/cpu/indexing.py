"""Lookups and scatters, sorts, running totals, resampling, and copies that rearrange."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from penlight import _C
from penlight._core import dtypes, return_types
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import CPU, Ints, Number, contiguous_format
from penlight._dispatch.definitions import derivative
from penlight._dispatch.kernels import fused, tuned, tuned_in_place
from penlight._dispatch.registry import Op
from penlight._dispatch.rules import check_fill, format_of, overflows
from penlight._ops.creation.factories import empty_like
from penlight._ops.creation.ranges import arange
from penlight._ops.indexing import scatter_reductions, scatters, searching, selections, sorting, subscript
from penlight._ops.nn import embedding, embedding_bags, folding, grid_sampling, interpolation
from penlight._ops.nn.convolution_taps import taps
from penlight._ops.pointwise.comparison import masked_fill
from penlight._ops.reductions import scans
from penlight._ops.shape import copies, diagonals, joins, rearranging

tuned(joins.cat)(_C.cat)
tuned(joins.stack)(_C.stack)
tuned(rearranging.flip)(_C.flip)
tuned(rearranging._repeated_positions)(_C.repeated_positions)
tuned(diagonals.tril)(_C.tril)
tuned(diagonals.triu)(_C.triu)

tuned(sorting._ranking)(_C.ranking)
tuned(scans.cumsum)(_C.cumsum)
tuned(scans.cumprod)(_C.cumprod)
tuned(scans.logcumsumexp)(_C.logcumsumexp)
tuned(scans._carry_back)(_C.carry_back)
tuned(scans._products_of_others)(_C.products_of_others)
tuned(interpolation._blend, dtypes.float32, dtypes.float64)(_C.blend)
tuned(interpolation._blend_bytes, dtypes.uint8)(_C.blend_bytes)
tuned(searching.argwhere)(_C.argwhere)

tuned(selections.index_select)(_C.index_select)
tuned(embedding._embedding)(_C.embedding)
tuned(subscript._index)(_C.index)
tuned(scatters.gather)(_C.gather)

tuned(grid_sampling._read_nearest, dtypes.float32)(_C.sample_nearest)
tuned(grid_sampling._read_bicubic, dtypes.float32)(_C.sample_bicubic)
tuned(grid_sampling._read_bilinear, dtypes.float32)(_C.bilinear)


@fused(grid_sampling._read_bilinear, dtypes.float32)
def _(images: Tensor, rows: Tensor, columns: Tensor) -> Any:
    result = _C.bilinear(images, rows, columns)
    return result if result is NotImplemented else (result, None)


@derivative(grid_sampling._read_bilinear, "images", "rows", "columns")
def _(grad: Tensor, images: Tensor, rows: Tensor, columns: Tensor, needs: Sequence[bool]) -> Any:
    return _C.bilinear_backward(grad, images, rows, columns, needs[0], needs[1] or needs[2])


@tuned(scans._record_holders)
def _(input: Tensor, dim: int, largest: bool) -> Any:
    pair = _C.records(input, dim, largest)
    return pair if pair is NotImplemented else pair[1]


def _tune_records(op: Op, largest: bool) -> None:
    @tuned(op)
    def _(input: Tensor, dim: int) -> Any:
        pair = _C.records(input, dim, largest)
        return pair if pair is NotImplemented else getattr(return_types, op.__name__)(*pair)


_tune_records(scans.cummax, True)
_tune_records(scans.cummin, False)


@tuned(rearranging.channel_shuffle)
def _(input: Tensor, groups: int) -> Any:
    """Whole planes are looked up."""
    if input.ndim < 3 or groups < 1 or input.shape[1] % groups or not input.numel():
        return NotImplemented
    if not input.is_contiguous() or format_of(input) is not contiguous_format:
        return NotImplemented
    order = arange(input.shape[1], device=CPU).view(groups, -1).t().flatten()
    return _C.index_select(input, 1, order)


@tuned(copies.fill)
def _(input: Tensor, value: Operand) -> Any:
    return empty_like(input).fill_(value)


@tuned(folding.unfold, dtypes.float32, dtypes.float64, *dtypes.HALVES)
def _(input: Tensor, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Any:
    options = kernel_size, dilation, padding, stride
    result = input.new_empty(folding._unfold_rule(input, *options).shape or ())
    patches, kernel, *steps = folding._geometry("unfold", input.shape[-2:], *options)
    columns = result.view(*input.shape[:-2], *kernel, *patches)
    if any(padding):
        result.zero_()
    for tap, read, written in taps(input.shape[-2:], patches, kernel, *steps):
        columns[(..., *tap, *written)] = input[(..., *read)]
    return result


@tuned(embedding._shorten_rows_, dtypes.float32, dtypes.float64)
def _(input: Tensor, used: Tensor, max_norm: float, norm_type: float) -> Any:
    """Reads each row once, and writes only those that change."""
    used = used.long().unique() if used.dtype is dtypes.int32 else used.unique()
    rows = embedding._embedding(input, used, -1, False)
    norms = rows.norm(norm_type, 1, True)
    (chosen,) = (norms[:, 0] > max_norm).nonzero(as_tuple=True)
    return input.index_copy_(0, used[chosen], rows[chosen].mul_(max_norm / (norms[chosen] + 1e-7)))


tuned(embedding_bags._bag_sums, dtypes.float32, dtypes.float64)(_C.bag_sums)


@fused(embedding_bags._bag_sums, dtypes.float32, dtypes.float64)
def _(weight: Tensor, indices: Tensor, bags: Tensor, count: int, scales: Tensor | None) -> Any:
    if scales is not None and scales.requires_grad:
        return NotImplemented
    result = _C.bag_sums(weight, indices, bags, count, scales)
    return result if result is NotImplemented else (result, None)


@derivative(embedding_bags._bag_sums, "weight", "scales")
def _(grad: Tensor, weight_shape: Sequence[int], indices: Tensor, bags: Tensor, scales: Tensor | None) -> Any:
    return embedding_bags._bag_sums(grad, bags, indices, weight_shape[0], scales), None


def _tuned_update(op: Op) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a kernel that changes part of its target. The op's plain form runs it on a copy."""

    def register(update: Callable[..., Any]) -> Callable[..., Any]:
        @tuned(op)
        def _(input: Tensor, *args: Any) -> Any:
            result = _C.copy_as(input, input.dtype, None, CPU)
            return NotImplemented if update(result, result, *args) is NotImplemented else result

        return tuned_in_place(op)(update)

    return register


_tuned_update(selections.index_copy)(_C.index_copy)
_tuned_update(subscript._index_put)(_C.index_put)
_tuned_update(scatter_reductions._scatter_product)(_C.scatter_product)


@_tuned_update(scatter_reductions._scatter_extreme)
def _(target: Tensor, input: Tensor, dim: int, index: Tensor, src: Tensor, largest: bool) -> Any:
    return (_C.scatter_largest if largest else _C.scatter_smallest)(target, input, dim, index, src)


@_tuned_update(selections.index_add)
def _(target: Tensor, input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Number) -> Any:
    if alpha != 1:
        if source.dtype not in (dtypes.float32, dtypes.float64):
            return NotImplemented
        source = source * alpha
    return _C.index_add(target, input, dim, index, source)


@_tuned_update(scatters.scatter_add)
def _(target: Tensor, input: Tensor, dim: int, index: Tensor, src: Tensor) -> Any:
    return _C.scatter(target, input, dim, index, src, True)


@_tuned_update(scatters._scatter)
def _(target: Tensor, input: Tensor, dim: int, index: Tensor, src: Operand) -> Any:
    if not isinstance(src, Tensor):
        check_fill(src, input.dtype)
        src = _C.expand(_C.full((), src, input.dtype, CPU), index.shape)
    return _C.scatter(target, input, dim, index, src, False)


_choose, _choose_into = _C.pointwise_kernel("_where")


def _is_plain_fill(input: Tensor, mask: Tensor, value: Operand) -> bool:
    """Whether `where` gives the input's dtype, with nothing to check."""
    is_number = type(value) in (float, int) and not overflows(value, input.dtype)
    return is_number and mask.dtype is dtypes.bool and input.is_floating_point()


@tuned(masked_fill)
def _(input: Tensor, mask: Tensor, value: Operand) -> Any:
    result = _choose(mask, value, input) if _is_plain_fill(input, mask, value) else NotImplemented
    return result if result is NotImplemented or result.is_contiguous() else result.contiguous()


@tuned_in_place(masked_fill)
def _(target: Tensor, input: Tensor, mask: Tensor, value: Operand) -> Any:
    return _choose_into(target, mask, value, input) if _is_plain_fill(input, mask, value) else NotImplemented


_FEW_CANDIDATES = 8


@tuned(searching.isin)
def _(elements: Operand, test_elements: Operand, assume_unique: bool, invert: bool) -> Any:
    """`generate` looks for a few end tokens in the whole vocabulary on every step."""
    if not (isinstance(elements, Tensor) and isinstance(test_elements, Tensor)):
        return NotImplemented
    is_usual = elements.dtype is test_elements.dtype is dtypes.int64 and elements.is_contiguous()
    if not (is_usual and 0 < test_elements.numel() <= _FEW_CANDIDATES):
        return NotImplemented
    found = reduce(operator.or_, (elements == each for each in test_elements.reshape(-1).tolist()))
    return ~found if invert else found
