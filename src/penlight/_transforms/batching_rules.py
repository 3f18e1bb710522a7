"""How each primitive runs on a whole batch at once.

A rule gets the level, the op and its arguments, and returns results whose first dimension is the batch.
If it returns `NotImplemented`, the op runs once for each slice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from penlight import _C
from penlight._core import dtypes
from penlight._core.dtypes import HALVES, float32
from penlight._core.pytree import map_leaves
from penlight._core.tensor import Tensor
from penlight._dispatch.registry import Op
from penlight._dispatch.rules import wrap_dim
from penlight._ops.creation.ranges import arange
from penlight._ops.indexing import searching, selections, subscript
from penlight._ops.linalg import (
    products,
)
from penlight._ops.nn import convolution_primitives as convolutions
from penlight._ops.nn import dropout, embedding, folding, interpolation
from penlight._ops.random import sampling
from penlight._ops.reductions import statistics
from penlight._ops.shape import copies, joins, padding
from penlight._transforms.level import tensors_in

if TYPE_CHECKING:
    from penlight._transforms.batch import Batch

Rule: TypeAlias = Callable[..., Any]
RULES: dict[Op | str, Rule] = {}  # for one op, or for the family that definitions name in `batching`


def rule_of(op: Op) -> Rule:
    if op.is_elementwise:
        return _elementwise
    return RULES[op.facts.batching] if op.facts.batching else RULES.get(op, no_rule)


def no_rule(*_: Any) -> Any:
    return NotImplemented


def _rule(*ops: Op | str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _padded(whole: Tensor, rank: int) -> Tensor:
    """With ones after the batch, so that the slices have `rank` dimensions."""
    while whole.ndim <= rank:
        whole = _C.unsqueeze(whole, 1)
    return whole


def _aligned(level: Batch, tensor: Tensor, rank: int) -> Tensor:
    """An operand that broadcasts as its slices do."""
    return _padded(level.whole(tensor), rank) if level.has(tensor) else tensor


def _shaped(level: Batch, found: Any, specs: Any) -> Any:
    if isinstance(found, tuple):
        return tuple(map(partial(_shaped, level), found, specs))
    return found.reshape(level.batch_size, *specs.shape).contiguous()


def _shifted(dim: int) -> int:
    return dim + (dim >= 0)


@_rule("elementwise")
def _elementwise(level: Batch, op: Op, *args: Any) -> Any:
    tensors = [value for value in args if isinstance(value, Tensor)]
    rank, spec = max(tensor.ndim for tensor in tensors), None
    if (
        op.is_elementwise
        and len({each.dtype for each in tensors}) > 1
        and not all(each.ndim for each in tensors)
    ):
        spec = op.rule(*args)  # a 0-d tensor counts for less in promotion, which a batch of them would not
        common = float32 if spec.operands in HALVES else spec.operands
        args = tuple(
            value.to(common) if is_operand and isinstance(value, Tensor) and not value.ndim else value
            for value, (_, is_operand) in zip(args, op.portable.parameters)
        )
    found = _C.evaluate(op, tuple(_aligned(level, x, rank) if isinstance(x, Tensor) else x for x in args))
    return found if spec is None else found.to(spec.dtype)


@_rule(sampling._depending_on)
def _(level: Batch, op: Op, sample: Tensor, parameter: Tensor) -> Tensor:
    return level.whole(sample).clone()


@_rule(dropout._drop)
def _(level: Batch, op: Op, input: Tensor, *settings: Any) -> Tensor:
    return level.whole(input * op(input.new_ones(input.shape), *settings))


@_rule(copies._copy)
def _(level: Batch, op: Op, input: Tensor, dtype: Any, strides: Any, device: Any) -> Tensor:
    if strides is None:
        strides = input.stride() if input._is_dense() else _C.strides_like(input.shape, [input])
    return op(level.whole(input), dtype, (input.numel(), *strides), device)


@_rule(copies._assign)
def _(level: Batch, op: Op, input: Tensor, src: Any) -> Tensor:
    return level.whole(input.new_empty(input.shape).copy_(src))


@_rule("along")
def _along(level: Batch, op: Op, *args: Any, none_means_all: bool = False, keep: str = "") -> Any:
    """The second argument names the dimensions to work along, and the op is alike over all others."""
    specs, (input, dims, *_) = op.rule(*args), args
    if isinstance(dims, int):
        dims = _shifted(dims)
    elif dims is None or (not dims and none_means_all):
        dims = tuple(range(1, max(input.ndim, 1) + 1))
    else:
        dims = tuple(map(_shifted, dims))
    input, _, *rest = (
        _padded(level.whole(value), 1) if isinstance(value, Tensor) and name not in keep.split() else value
        for name, value in zip(op.parameters, args)
    )
    return _shaped(level, _C.evaluate(op, (input, dims, *rest)), specs)


_rule("reduction")(partial(_along, none_means_all=True))


@_rule(statistics._norm)
def _(level: Batch, op: Op, input: Tensor, order: Any, dims: Any, keepdim: bool) -> Tensor:
    spec, whole = op.rule(input, order, dims, keepdim), _padded(level.whole(input), 1)
    dims = tuple(map(_shifted, dims)) if dims else tuple(range(1, whole.ndim))
    return _shaped(level, op(whole, order, dims, keepdim), spec)


@_rule("one_dim_reduction")
def _(level: Batch, op: Op, input: Tensor, dim: int | None, *rest: Any) -> Tensor:
    if dim is not None:
        return _along(level, op, input, dim, *rest)
    spec, rows = op.rule(input, dim, *rest), level.whole(input).reshape(level.batch_size, input.numel())
    return _shaped(level, _C.evaluate(op, (rows, 1, *rest)), spec)


@_rule(interpolation._blend)
def _(level: Batch, op: Op, input: Tensor, dim: int, positions: Tensor, weights: Tensor, *rest: Any) -> Any:
    if level.has(positions) or level.has(weights):
        return NotImplemented
    return op(level.whole(input), dim + 1, positions, weights, *rest)


@_rule(joins.cat, joins.stack)
def _(level: Batch, op: Op, tensors: Sequence[Tensor], dim: int) -> Any:
    if len({tensor.ndim for tensor in tensors}) > 1 or (op is joins.cat and not tensors[0].ndim):
        return NotImplemented
    return op(tuple(map(level.whole, tensors)), wrap_dim(dim, tensors[0].ndim + (op is joins.stack)) + 1)


@_rule(padding.constant_pad_nd)
def _(level: Batch, op: Op, input: Tensor, pad: Sequence[int], value: Any) -> Any:
    return op(level.whole(input), pad, value) if len(pad) <= 2 * input.ndim else NotImplemented


@_rule(folding.unfold, folding.fold)
def _(level: Batch, op: Op, input: Tensor, *settings: Any) -> Tensor:
    spec, whole = op.rule(input, *settings), level.whole(input)
    has_images = input.ndim == (4 if op is folding.unfold else 3)
    return _shaped(level, op(whole.flatten(0, 1) if has_images else whole, *settings), spec)


@_rule(selections.index_select, selections.index_add, selections.index_copy, selections.index_fill)
def _(level: Batch, op: Op, input: Tensor, dim: int, index: Tensor, *rest: Any) -> Any:
    spec = op.rule(input, dim, index, *rest)
    if op is selections.index_fill and (level.has(index) or level.has(rest[0])):
        marks = input.new_zeros(input.shape[dim] if input.ndim else 1, dtype=dtypes.bool)
        marks[index] = True
        return level.whole(input.masked_fill(_spread(marks, input, dim), rest[0]))
    if not level.has(index):
        return _along(level, op, input, dim, index, *rest, keep="index value")
    if op is selections.index_select:
        return level.whole(input.gather(dim, _spread(index.long(), input, dim).expand(spec.shape)))
    source, *alpha = rest
    places = _spread(index.long(), input, dim).expand(source.shape)
    if op is selections.index_copy:
        return level.whole(input.scatter(dim, places, source))
    return level.whole(input.scatter_add(dim, places, source if alpha == [1] else source * alpha[0]))


def _spread(vector: Tensor, input: Tensor, dim: int) -> Tensor:
    """The vector along `dim` of as many dimensions as `input` has."""
    return vector.reshape([vector.numel() if at == dim % input.ndim else 1 for at in range(input.ndim)])


@_rule(subscript._index, subscript._index_put)
def _(level: Batch, op: Op, input: Tensor, dim: int, indices: Sequence[Tensor], *rest: Any) -> Tensor:
    op.rule(input, dim, indices, *rest)
    rank = max(index.ndim for index in indices)
    values = _padded(level.whole(rest[0]), input.ndim - len(indices) + rank) if rest else None
    if not any(map(level.has, indices)):
        return op(level.whole(input), dim + 1, indices, *([values, rest[1]] if rest else ()))
    rows = _padded(arange(level.batch_size, device=indices[0].device), rank)
    indices = (rows, *(_aligned(level, index, rank) for index in indices))
    if values is not None:
        rest = values.movedim(0, dim), rest[1]
    return op(level.whole(input).movedim(0, dim), dim, indices, *rest).movedim(dim, 0).contiguous()


@_rule(embedding._embedding)
def _(level: Batch, op: Op, weight: Tensor, indices: Tensor, *settings: Any) -> Tensor:
    if not level.has(weight):
        return op(weight, level.whole(indices), *settings)
    spec = op.rule(weight, indices, *settings)
    return _shaped(level, level.whole(weight.index_select(0, indices.reshape(-1))), spec)


@_rule(searching._searchsorted)
def _(level: Batch, op: Op, sequence: Tensor, values: Any, *settings: Any) -> Any:
    spec = op.rule(sequence, values, *settings)
    if not isinstance(values, Tensor) or (not values.ndim and values.dtype is not sequence.dtype):
        return NotImplemented
    wanted = level.whole(values)
    if sequence.ndim == 1:
        wanted = wanted.reshape(level.batch_size, values.numel())
    is_shared = sequence.ndim == 1 and not level.has(sequence)
    return _shaped(level, op(sequence if is_shared else level.whole(sequence), wanted, *settings), spec)


@_rule(searching.isin)
def _(level: Batch, op: Op, elements: Any, test_elements: Any, *settings: Any) -> Any:
    if level.has(test_elements):
        return NotImplemented
    return _C.evaluate(op, (level.whole(elements), test_elements, False, settings[1]))


@_rule("matrices")
def _(level: Batch, op: Op, *args: Any) -> Any:
    specs, rank = op.rule(*args), max(tensor.ndim for tensor in tensors_in(args))
    wholes = map_leaves(Tensor, lambda tensor: _padded(level.whole(tensor), rank), args)
    return _shaped(level, _C.evaluate(op, wholes), specs)


@_rule("product")
def _(level: Batch, op: Op, left: Tensor, right: Tensor) -> Tensor:
    spec = op.rule(left, right)
    if not level.has(right) and right.ndim <= 2:
        return level.whole(left) @ right
    if not level.has(left) and left.ndim <= 2:  # one product of the transposes
        whole = level.whole(right)
        found = (whole if right.ndim == 1 else whole.mT) @ left.t()
        return (found.mT if right.ndim > 1 and left.ndim > 1 else found).contiguous()
    left, right = left[None] if left.ndim == 1 else left, right[:, None] if right.ndim == 1 else right
    rank = max(left.ndim, right.ndim)
    left, right = _aligned(level, left, rank), _aligned(level, right, rank)
    return _shaped(level, left * right if left.shape[-1] == 1 else left @ right, spec)


@_rule("scaled_product")
def _(level: Batch, op: Op, input: Tensor, left: Tensor, right: Tensor, beta: Any, alpha: Any) -> Tensor:
    spec = op.rule(input, left, right, beta, alpha)
    found = left @ right if alpha == 1 else left @ right * alpha
    return level.whole((found.add(input, alpha=beta) if beta else found).to(spec.dtype)).contiguous()


@_rule(products.linear)
def _(level: Batch, op: Op, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    op.rule(input, weight, bias)
    if not (level.has(weight) or level.has(bias)) and (bias is None or bias.ndim <= 1):
        return op(level.whole(input), weight, bias)
    found = input @ weight.t()
    return level.whole(found if bias is None else found + bias).contiguous()


def _in_channels(level: Batch, images: Tensor) -> Tensor:
    """Each slice becomes a group of channels."""
    return level.whole(images).transpose(0, 1).flatten(1, 2)


@_rule("convolution")
def _(level: Batch, op: Op, input: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    spec, (*window, groups, _), count = op.rule(input, weight, bias, *settings), settings, level.batch_size
    if not (level.has(weight) or level.has(bias)):
        return _shaped(level, op(level.whole(input).flatten(0, 1), weight, bias, *settings), spec)
    if not count:
        return NotImplemented
    weight, bias = map_leaves(Tensor, lambda tensor: level.whole(tensor).flatten(0, 1), (weight, bias))
    found = op(_in_channels(level, input), weight, bias, *window, groups * count, False)
    return found.unflatten(1, (count, spec.shape[1])).transpose(0, 1).contiguous()


@_rule(convolutions._conv_weight_gradient)
def _(level: Batch, op: Op, input: Tensor, gradient: Tensor, *settings: Any) -> Any:
    spec, (*window, groups, _) = op.rule(input, gradient, *settings), settings
    if not level.batch_size:
        return NotImplemented
    operands = _in_channels(level, input), _in_channels(level, gradient)
    return _shaped(level, op(*operands, *window, groups * level.batch_size, False), spec)
