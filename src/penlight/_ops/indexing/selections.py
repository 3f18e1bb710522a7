"""Reads and writes whole slices along one dimension, by a vector of indices."""

from __future__ import annotations

from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import Ints, Number
from penlight._dispatch.arrays import write_at
from penlight._dispatch.definitions import derivative, keep_out_apart, primitive
from penlight._dispatch.rules import wrap_dim
from penlight._dispatch.spec import Array, ArrayModule, ArrayOperand, Spec
from penlight._ops.indexing.checks import (
    OutOfRangeError,
    check_range,
    like,
    require_index_type,
    require_storable,
)


def _selected_shape(name: str, input: Tensor, dim: int, index: Tensor) -> tuple[int, ...]:
    dim = wrap_dim(dim, input.ndim)
    if index.ndim > 1:
        raise IndexError(f"{name} needs a vector of indices, but their shape is {tuple(index.shape)}")
    require_index_type(name, index)
    return (*input.shape[:dim], index.numel(), *input.shape[dim + 1 :])


def check_source(name: str, input: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    """Raises unless `source` has one slice for each index."""
    needed, given = _selected_shape(name, input, dim, index), tuple(source.shape)
    require_storable(name, source, input)
    if (given or (1,)) != needed:
        raise OutOfRangeError(
            f"{name}: the source must have shape {needed}, a slice for each index, not {given}"
        )


def _slices(xp: ArrayModule, array: Array, dim: int) -> Array:
    """A view whose first dimension is `dim`."""
    return xp.moveaxis(xp.atleast_1d(array), dim, 0)


def _index_select_rule(input: Tensor, dim: int, index: Tensor) -> Spec:
    shape = _selected_shape("index_select", input, dim, index)
    if not input.ndim and shape != (1,):
        raise RuntimeError(f"index_select takes one index for a 0-d tensor, but got {index.numel()}")
    return Spec(shape if input.ndim else (), input.dtype)


@primitive(_index_select_rule, tangent="input")
def index_select(xp: ArrayModule, input: Array, dim: int, index: Array) -> Array:
    """The slices along `dim` at the positions in the vector `index`."""
    check_range("index_select", index, len(_slices(xp, input, dim)), OutOfRangeError)
    return xp.take(input, index.reshape(-1), dim) if input.ndim else input


@derivative(index_select, "input")
def _(grad: Tensor, input_shape: Ints, dim: int, index: Tensor) -> Tensor:
    return index_add.in_place(grad.new_zeros(input_shape), dim, index, grad)


keep_out_apart(index_select)


def _index_add_rule(input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Number) -> Spec:
    check_source("index_add", input, dim, index, source)
    require_storable("index_add", alpha, input)
    return like(input)


@primitive(_index_add_rule, inplace=True, updates=True, tangent="input + source")
def index_add(
    xp: ArrayModule, input: Array, dim: int, index: Array, source: Array, *, alpha: Number = 1
) -> None:
    """Adds slice `i` of `alpha * source` to slice `index[i]` along `dim`, in the order of `i`."""
    target = _slices(xp, input, dim)
    check_range("index_add", index, len(target), OutOfRangeError)
    scaled = source if alpha == 1 else xp.asarray(alpha).astype(source.dtype) * source
    write_at(xp, target, index.reshape(-1), _slices(xp, scaled, dim), "add")


@derivative(index_add, "input")
def _(grad: Tensor) -> Tensor:
    return grad


def _picked(grad: Tensor, dim: int, index: Tensor, shape: Ints) -> Tensor:
    return index_select(grad if grad.ndim else grad.view(1), dim, index).view(shape)


@derivative(index_add, "source")
def _(grad: Tensor, dim: int, index: Tensor, source_shape: Ints, alpha: Number) -> Tensor:
    picked = _picked(grad, dim, index, source_shape)
    return picked if alpha == 1 else picked * alpha.conjugate()


def _index_copy_rule(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Spec:
    check_source("index_copy", input, dim, index, source)
    return like(input)


@primitive(_index_copy_rule, inplace=True, updates=True, autocast="cpu:widest", tangent="input + source")
def index_copy(xp: ArrayModule, input: Array, dim: int, index: Array, source: Array) -> None:
    """Writes slice `i` of `source` over slice `index[i]` along `dim`. Of equal indices, the last wins."""
    target = _slices(xp, input, dim)
    check_range("index_copy", index, len(target), IndexError)
    write_at(xp, target, index.reshape(-1), _slices(xp, source, dim))


@derivative(index_copy, "source")
def _(grad: Tensor, dim: int, index: Tensor, source_shape: Ints) -> Tensor:
    return _picked(grad, dim, index, source_shape)


def _index_fill_rule(input: Tensor, dim: int, index: Tensor, value: Operand) -> Spec:
    if index.ndim > 1 or (isinstance(value, Tensor) and value.ndim):
        raise RuntimeError("index_fill needs a vector of indices, and a number or a 0-d tensor to fill with")
    require_index_type("index_fill", index, IndexError)
    wrap_dim(dim, input.ndim)
    if not isinstance(value, Tensor):
        require_storable("index_fill", value, input)
    return like(input)


@primitive(_index_fill_rule, inplace=True, updates=True, tangent="input + value")
def index_fill(xp: ArrayModule, input: Array, dim: int, index: Array, value: ArrayOperand) -> None:
    """Sets the slices along `dim` at the positions in `index` to `value`."""
    target = _slices(xp, input, dim)
    check_range("index_fill", index, len(target), IndexError, wraps=True)
    target[index.reshape(-1)] = value


@derivative(index_copy, "input")
@derivative(index_fill, "input")
def _(grad: Tensor, dim: int, index: Tensor) -> Tensor:
    return index_fill(grad, dim, index, 0)


@derivative(index_fill, "value")
def _(grad: Tensor, dim: int, index: Tensor) -> Tensor:
    filled = index_fill(grad.new_zeros(grad.shape).bool(), dim, index, True)
    return grad.where(filled, 0).sum()
